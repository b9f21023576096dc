import numpy as np
import pytest
from sklearn import metrics

from federations import blobs, curves, train


def test_classification_over_several_files(fedelm, classifier, sites):
    record = fedelm("evaluate", "model.parquet", *sites, "--json").json
    truth, predicted = blobs()["y"].to_numpy(), classifier.predict(blobs())
    assert (record["rows"], record["accuracy"]) == (300, metrics.accuracy_score(truth, predicted))
    counts = metrics.confusion_matrix(truth, predicted)
    assert record["blurred"] and np.any((counts > 0) & (counts < 5))
    assert record["confusion"] == (5 * np.round(counts / 5)).tolist()
    assert "arrmse" not in record
    shown = [line.split() for line in fedelm("evaluate", "model.parquet", *sites).out.splitlines()]
    assert ["Accuracy", f"{record['accuracy']:.1%}"] in shown
    assert ["1", *map(str, record["confusion"][1])] in shown


def test_sites_are_named_and_picked_by_name(fedelm, classifier, sites):
    both = fedelm("evaluate", "model.parquet", *sites, "--by-site", "--json").json
    one = fedelm("evaluate", "model.parquet", *sites, "--site", "b", "--json").json
    assert (both["site_names"], one["site_names"]) == (["a", "b"], ["b"])
    for key in "rows", "log_loss", "auc":  # Only a run of several sites blurs its counts.
        assert both["by_site"]["b"][key] == pytest.approx(one[key])
    assert "rows of a, b." in fedelm("evaluate", "model.parquet", *sites).out
    assert fedelm("evaluate", "model.parquet", *sites, "--site", "c").refused("'c'", "'a', 'b'")
    assert fedelm("evaluate", "model.parquet", *sites, "--threshold", 0.3).refused("two classes")


def test_describe_and_explain_print_what_their_json_holds(fedelm, classifier):
    asked = "describe", "new.csv", "--where", "x0>0"
    record, shown = fedelm(*asked, "--json").json, fedelm(*asked).out
    assert record["excluded_rows"] + record["groups"][0]["rows"] == 50
    assert ["Rows", str(record["groups"][0]["rows"])] in [line.split() for line in shown.splitlines()]
    asked = "explain", "model.parquet", "new.csv"
    record, shown = fedelm(*asked, "--json").json, fedelm(*asked).out
    assert record["importance"].keys() == {"x0", "x1", "x2", "x3"}
    assert f"{record['importance']['x2']:.4g}" in shown and "Effect of x2" in shown


def test_regression(fedelm, regressor):
    record = fedelm("evaluate", "model.parquet", "new.csv", "--json").json
    truth = np.column_stack(curves(50, seed=1).select(["y", "z"]).columns)
    rmse = metrics.root_mean_squared_error(truth, regressor.predict("new.csv"), multioutput="raw_values")
    assert record["arrmse"] == pytest.approx(np.mean(rmse / truth.std(axis=0)))
    assert [target["rmse"] for target in record["by_target"]] == pytest.approx(rmse)
    assert "accuracy" not in record
    assert f"{rmse[1]:.4g}" in fedelm("evaluate", "model.parquet", "new.csv").out


def test_many_classes_are_listed_by_recall(fedelm, write):
    train([blobs(classes=15)], calibrate=False, task="classification").save("model.parquet")
    shown = fedelm("evaluate", "model.parquet", write("new.csv", blobs(10, classes=15))).out
    assert "Recall" in shown
    assert "Confusion" not in shown

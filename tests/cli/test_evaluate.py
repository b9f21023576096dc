import numpy as np
import pytest
from sklearn import metrics

from federations import blobs, curves, train


def test_classification_over_several_files(fedelm, classifier, sites):
    record = fedelm("evaluate", "model.parquet", *sites, "--json").json
    truth, predicted = blobs()["y"].to_numpy(), classifier.predict(blobs())
    assert (record["rows"], record["accuracy"]) == (300, metrics.accuracy_score(truth, predicted))
    assert record["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    assert "arrmse" not in record
    shown = [line.split() for line in fedelm("evaluate", "model.parquet", *sites).out.splitlines()]
    assert ["Accuracy", f"{record['accuracy']:.1%}"] in shown
    assert ["1", *map(str, record["confusion"][1])] in shown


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

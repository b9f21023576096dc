"""A site that serves one study."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

import fedelm_sites
from commands import NAMES, Workbench, free_port
from fedelm.errors import InputError, PolicyError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.review import Review
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import PROTOCOL
from fedelm.federation.protocol.columns import SumColumns
from fedelm.federation.protocol.intent import Intent, settings_of
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.protocol.rounds import Prepare
from fedelm.federation.protocol.scoring import Score
from fedelm.federation.protocol.streaming import Poll
from fedelm.optim.rounds import Start
from fedelm.tables.options import ColumnOptions
from fedelm_cli.main import main
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.hosting.study import read_study
from federations import blobs, dealt, engine_of, train
from hosted import Heard
from manual import ROOT, blocks
from studies import Approved

PAGE = "docs/approval.md"
TABLES = dealt(blobs(360, classes=2), 4)
STUDY = """target = "y"
ignore = ["x3"]
where = ["x0 > -9"]
layer = "linear"
holdout = 0.2
site = ["s0", "s1", "s2"]
"""


def test_over_flight_each_deviation_is_refused_before_any_sum(tmp_path, monkeypatch, capsys):
    """The sites are real processes, on a host without Ray, and serve the study of the officer's page."""
    (study,) = blocks(PAGE, "toml")
    study = re.sub(r"site = .*", 'site = ["a", "b", "c"]', study).replace("2035", "2999")
    (tmp_path / "study.toml").write_text(study.replace("runs = 3", "runs = 1"))
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare" / "sitecustomize.py").write_text(
        "import sys, os\nsys.modules['ray'] = None\ndel os.pread"
    )
    bare = os.pathsep.join([str(tmp_path / "bare"), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
    monkeypatch.chdir(tmp_path)
    where = ["--engine=flight", f"--address=127.0.0.1:{free_port()}"]
    authority, sites = fedelm_sites.Authority("fedelm-authority", create=True), {}

    def coordinator(command, *flags):
        status = main([command, "--config=study.toml", *where, *flags])
        return status, *capsys.readouterr()

    with Workbench(tmp_path) as bench:
        for name, table in zip((*NAMES, "d"), TABLES, strict=True):
            table = table.rename_columns(["age", "chol", "weight", "postcode", "outcome"])
            table = table.set_column(0, "age", pa.array(20 + 5 * (abs(table["age"].to_numpy()) * 10).round()))
            pyarrow.csv.write_csv(table.append_column("sex", pa.array([0, 1] * 45)), f"{name}.csv")
            authority.enrol(name, f"{name}.enrolment", days=9)
            own = [f"--enrolment={name}.enrolment", f"--audit={name}.jsonl", "--study=study.toml"]
            sites[name] = bench.fedelm("serve-site", f"{name}.csv", *where, *own, PYTHONPATH=bare)
        other = train([pyarrow.csv.read_csv("a.csv")], "outcome", layer="linear")
        other.save("other.parquet")
        deviations = {
            'line 1 is `target = "outcome"`, and this run has ["sex"]': ["coordinate", "--target=sex"],
            "no line for `weight`": ["coordinate", "--weight=age"],
            '`where = ["age >= 18"]`, and this run has ["age >= 60"]': ["coordinate", "--where=age>=60"],
            "this run has 'a', 'b', 'd'": ["coordinate", "--site=a", "--site=b", "--site=d"],
            "this run has 'a', 'b'.": ["coordinate", "--site=a", "--site=b"],
            'no line for `curvature`, and this run has "gram"': ["coordinate", "--curvature=gram"],
            "no line for `leave_site_out`": ["coordinate", "--leave-site-out"],
            "this run would describe": ["describe"],
            "this run would explain": ["explain", "other.parquet"],
            "this run uses 'postcode'": ["evaluate", "other.parquet"],
        }
        for text, arguments in deviations.items():
            status, _, shown = coordinator(*arguments)
            assert status == 2 and text in shown, shown
            sites["a"].says(text)
        for name in sites:
            kinds = {
                json.loads(line)["reply"]["kind"] for line in Path(f"{name}.jsonl").read_text().splitlines()
            }
            assert kinds - {"Greeting"} == {"Fault"}
        status, out, shown = coordinator("coordinate", "--json")
        assert status == 0 and json.loads(out)["sites"] == 3, shown
        assert "`runs = 1`, and they have all been used" in coordinator("coordinate")[2]
        for command in ["inspect", "model.parquet"], ["predict", "model.parquet", "a.csv"]:
            assert bench.fedelm(*command, PYTHONPATH=bare).status == 0
        log = sites["a"].err
    assert re.search(
        r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ Warning: .* expires on .* within 9 days", log, re.MULTILINE
    )
    assert main(["audit", "a.jsonl"]) == 0
    told = " ".join(capsys.readouterr().out.split())
    assert told.count("REFUSED") == told.count("No sum left") == len(deviations) + 1
    assert "Columns summed: age, outcome, chol, sex." in told and "The chain of hashes is whole" in told


@pytest.mark.parametrize(
    ("columns", "training", "line"),
    [
        ({"target": ("x1",)}, {}, "line 1"),
        ({"ignore": ()}, {}, "line 2"),
        ({"missing": ("x1=0",)}, {}, "`missing`"),
        ({}, {"where": ()}, "line 3.*not applied"),
        ({}, {"where": ("x0 > -8",)}, "line 3"),
        ({}, {"layer": "random", "lambda2": 0.1}, "line 4"),
        ({}, {"holdout": 0.21}, "line 5"),
        ({}, {"holdout_after": "x1=0", "holdout": 0.0}, "`allow_time_split`"),
    ],
)
def test_a_run_that_declares_the_study_is_still_judged_by_what_it_asks(tmp_path, columns, training, line):
    sites = Approved(tmp_path, STUDY, TABLES[:3])
    study = sites.study
    with pytest.raises(PolicyError, match=line):
        fit(sites.federation(), replace(study.columns, **columns), replace(study.training, **training))
    assert Start not in sites.answered and Prepare not in sites.answered


def test_a_request_cannot_hide_behind_the_studys_options(tmp_path):
    sites = Approved(tmp_path, STUDY + '[study]\ncolumns = ["x1", "x3"]', TABLES[:3])
    model, scope = sites.train(), Scope(sites.study.columns, sites.study.training.where)
    schema = model.schema
    assert [feature.name for feature in schema.features] == ["x0", "x1"]
    for request, line in [
        (SumColumns(replace(schema, targets=("x2",)), 0.2), "line 1"),
        (SumColumns(replace(schema, features=(replace(schema.features[0], name="X3"),)), 0.2), "line 2"),
        (SumColumns(replace(schema, features=(replace(schema.features[0], name="x2"),)), 0.2), "line 8"),
        (Score(model, None), "line 5"),
        (Poll(bytes(16), 0, 3, 1), "does not ask for Poll"),
    ]:
        with pytest.raises(PolicyError, match=line):
            scope.opened(sites.federation()).total(request)
    with pytest.raises(PolicyError, match="does not say what it is for"):
        Federation(sites.tap).begin()


def test_a_study_grants_what_its_options_need_and_its_preview_lists_all_that_leaves(tmp_path):
    text = STUDY.replace(
        'layer = "linear"',
        "layer = 'random'\nneurons = 8\nscale = 1\nC = 1\nlambda1 = 0.1\ncurvature = 'gram'",
    )
    sites = Approved(
        tmp_path, text + "leave-site-out = true\ncalibrate = false\nreport = 'r.html'", TABLES[:3]
    )
    federation = sites.federation()
    review = Review(federation, sites.train(federation), sites.study.training, Heard(), True, True)
    found = review.finish().summary.findings
    assert len(found.site_validation) == 3 and found.cohort and found.explanation and found.linear_holdout
    heard = Heard()
    fedelm_sites.serve(tmp_path / "s0.csv", study=sites.path, engine="flight", dry_run=True, observer=heard)
    listed = set(re.findall(r"^  ([A-Z]\w+): ", heard.text, re.MULTILINE))
    assert {kind.__name__ for kind in sites.answered} <= listed and not {"Poll", "GrowTrees"} & listed
    for part in "x0 > -9", "s0, s1, s2", "x3: not read", "allow_gram = true", "min_sites = 2, from 3":
        assert part in heard.text


@pytest.mark.parametrize("version", [1, 2])
def test_a_study_trains_the_model_of_its_rehearsal_on_files_or_says_why_not(tmp_path, version):
    gapped = pa.array([None] * 70 + TABLES[0]["x1"].to_pylist()[70:])
    text = 'target = "y"\nlayer = "random"\nneurons = 8\nscale = 1\nC = 1\nlambda1 = 0.1\n'
    tables, heard = [TABLES[0].set_column(1, "x1", gapped), *TABLES[1:3]], Heard()
    sites = Approved(tmp_path, f"{text}[study]\nversion = {version}", tables)
    options = sites.study.columns, sites.study.training
    model = fit(sites.federation(), *options, observer=heard, deliver=False)
    rehearsal = fit(Federation(engine_of(tables)), *options)
    assert len(rehearsal.encoding.inputs) == 4
    assert (model.fingerprint == rehearsal.fingerprint) == (version == 2)
    assert ("may rest on what merely marks the sites" in heard.text) == (version == 1)


def test_validation_at_one_site_opens_no_training_there(tmp_path):
    model = train(TABLES[1:], layer="linear")
    terms = f'[study]\nanalyses = ["evaluate"]\nmodels = ["{model.fingerprint}"]'
    sites = Approved(tmp_path, 'target = "y"\nsite = ["s0"]\n' + terms, TABLES[:1])
    evaluating = sites.federation("evaluate")
    scores = inquiries.evaluate(evaluating, model, Scope(model.schema.options))
    assert scores.confusion == fedelm_sites.evaluate(model, TABLES[0]).confusion
    with pytest.raises(PolicyError, match="this run would train"):
        sites.train()
    evaluating.begin()
    with pytest.raises(PolicyError, match="does not ask for SumColumns"):
        evaluating.total(SumColumns(model.schema, 0.0))


def test_a_study_ends_and_its_runs_are_counted_across_restarts(tmp_path):
    with pytest.raises(PolicyError, match="until = 2020-01-31`, and that day has passed"):
        Approved(tmp_path, STUDY + "[study]\nuntil = 2020-01-31", TABLES[:3]).train()
    text = STUDY + "[study]\nruns = 2"
    sites = Approved(tmp_path, text, TABLES[:3])
    federation = sites.federation()
    for _ in range(2):  # Both under one name.
        sites.train(federation, deliver=True)
    for host in sites.hosts:
        host.wait()
    with pytest.raises(PolicyError, match="all been used"):
        sites.train(federation)
    with pytest.raises(PolicyError, match="all been used"):
        Approved(tmp_path, f"# Again\n{text}", TABLES[:3]).train()


def test_a_sites_own_file_is_never_loosened(tmp_path):
    own, path = tmp_path / "own.toml", tmp_path / "study.toml"
    own.write_text(
        'allow_gram = false\nmin_rows = 30\nmax_levels = 50\nallow_by_site = true\ncolumns = ["y", "a"]'
    )
    path.write_text(
        'target = "y"\ncurvature = "gram"\n[study]\nmin_rows = 5\nmax_levels = 9\ncolumns = ["a", "b"]'
    )
    rules = read_study(path).policy(own, Policy())
    assert (rules.min_rows, rules.max_levels, rules.columns) == (30, 9, ("a", "y"))
    assert not (rules.allow_gram or rules.allow_by_site or rules.allow_growth)


def test_both_ends_read_one_file_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (
        "target = 'Y'\npositive = '1, 7'\nno-calibrate = true\nnorm = '2,2'\nmissing = -9\nmax-rounds = 3\n"
    )
    Path("s.toml").write_text(
        text + "neurons = 5\nscale = 1\nC = 1\nlambda1 = 1\nby_site = true\n[study]\nruns = 1"
    )
    table = blobs(60)
    pyarrow.csv.write_csv(table.set_column(4, "y", pa.array([0, 1, 7] * 20)), "a.csv")
    seen, begin = [], Federation.ask
    monkeypatch.setattr(Federation, "ask", lambda *given: seen.append(given[1]) or begin(*given))
    assert main(["coordinate", "a.csv", "--engine=inline", "--config=s.toml"]) == 0
    assert seen[0].intent.settings | {"by_site": "true"} == read_study(Path("s.toml")).settings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('target = "y"\nwere = "a>1"', "Did you mean 'where'"),
        ('target = "y"\nwhere = "a"', "cannot read"),
        ('target = "y"\n[study]\nuntil = "soon"', "until"),
        ('target = "y"\n[study]\nholdout = 0.2', "options go above"),
        ('target = "y"\n[study]\nmin_rows = 0', "at least 1"),
        ('target = "y"\n[study]\nanalyses = ["all"]', "analyses"),
        ('target = "y"\n[study]\nversion = 3', "upgrade"),
        ("holdout = 0.2", "names no target"),
        ("target = y", "not TOML"),
    ],
)
def test_a_faulty_study_is_refused(tmp_path, text, cause):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_study(tmp_path / "study.toml")


def test_long_settings_differ_to_their_last_letter():
    names = tuple(f"column {number}" for number in range(3000))
    one, other = (settings_of(ColumnOptions(target=("y",), ignore=each)) for each in (names, (*names, "z")))
    hello = Hello(PROTOCOL, Intent("train", one))
    assert one != other and wire.decode(wire.encode(hello)) == hello


def test_the_officers_page_is_short():
    assert len((ROOT / PAGE).read_text().split()) < 600

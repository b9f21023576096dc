"""A study of several analyses, with derived columns, which sites approve once."""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import fedelm
import fedelm_sites
from commands import Workbench, free_port
from fedelm.errors import InputError, PolicyError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol.intent import Intent
from fedelm.tables.expressions import read_derived
from fedelm_cli.main import main
from fedelm_cli.records import as_json, record_of
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.hosting.study import read_study
from hosted import Heard
from manual import blocks
from postgres import postgres  # noqa: F401
from studies import Approved

STUDY = re.sub("site = .*", 'site = ["s0", "s1", "s2"]', blocks("docs/first-study.md", "toml")[0])
STUDY = STUDY.replace("2035", "2999")
SHARED = STUDY.partition("[study]")[0]


def patients(seed, rows=120):
    """Three are minors."""
    rng = np.random.default_rng(seed)
    weight, height = rng.normal(78, 12, rows).round(1), rng.normal(1.7, 0.1, rows).round(2)
    age, sex = np.append([9, 12, 17], rng.integers(18, 90, rows - 3)), rng.choice(["F", "M"], rows)
    risk = (weight / height**2 - 27) / 4 + (age - 54) / 30 + rng.logistic(size=rows)
    table = {"weight": weight, "height": height, "age": age, "sex": sex, "readmitted": 1 * (risk > 0)}
    return pa.table(table).sort_by("sex")


TABLES = [patients(seed) for seed in range(3)]


def with_gaps(table, column, rows):
    values = table[column].to_pylist()
    values[-rows:] = [None] * rows
    return table.set_column(table.column_names.index(column), column, pa.array(values))


def test_a_database_of_each_kind_and_a_folder_run_one_study_over_flight(
    postgres,  # noqa: F811
    tmp_path,
    monkeypatch,
    capsys,
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(STUDY)
    with closing(sqlite3.connect("ward.db")) as database, database:
        database.execute("CREATE TABLE stays (weight REAL, height REAL, age INT, sex TEXT, readmitted INT)")
        database.executemany(
            "INSERT INTO stays VALUES (?,?,?,?,?)", zip(*TABLES[1].to_pydict().values(), strict=True)
        )
    pyarrow.parquet.write_to_dataset(TABLES[2], "lake", partition_cols=["sex"])
    query = "--query=SELECT * FROM stays"
    places = [[postgres.create("ward", stays=TABLES[0]), query], ["ward.db", query], ["lake"]]
    where = ["--engine=flight", f"--address=127.0.0.1:{free_port()}"]
    authority, sites = fedelm_sites.Authority("fedelm-authority", create=True), []

    with Workbench(tmp_path) as bench:
        for j, place in enumerate(places):
            authority.enrol(f"s{j}", f"s{j}.enrolment")
            own = [f"--enrolment=s{j}.enrolment", f"--audit=s{j}.jsonl", f"--state=state{j}"]
            sites.append(
                bench.fedelm("serve-site", *place, *where, *own, "--study=study.toml", *["--once"] * j)
            )
        assert main(["coordinate", "--config=study.toml", *where, "--json"]) == 0
        remote = json.loads(capsys.readouterr().out)["analyses"]
        sites[0].says("Waiting for the next run")
        assert "cannot be reached" not in sites[0].err.partition("The run is complete")[2]

    report, logged = (tmp_path / "report.html").read_text(), fedelm_sites.audit("s1.jsonl").runs
    assert re.findall('<section id="(.*?)"', report) == list(remote) and report.count("<html") == 1
    assert "trained adjusted flatter" in report and report.count("Importance") >= 3
    assert [run.run.partition("/")[2] for run in logged] == list(remote)
    for j, table in enumerate(TABLES):
        pyarrow.csv.write_csv(table, f"s{j}.csv")
    local = dict(
        fedelm_sites.run_study(
            "study.toml", ["s0.csv", "s1.csv", "s2.csv"], engine="inline", observer=Heard()
        )
    )
    for run, (name, found) in zip(logged, local.items(), strict=True):
        if isinstance(found, fedelm.Model):
            model = fedelm.load(f"model-{name}.parquet")
            assert model.fingerprint in report and run.models == [model.fingerprint]
            assert model.predict_proba(TABLES[0]) == pytest.approx(found.predict_proba(TABLES[0]), abs=1e-9)
            ours, theirs = ([each.se for each in x.summary.coefficients or ()] for x in (model, found))
            assert ours == pytest.approx(theirs, rel=1e-12)
    assert remote["women"]["auc"] == pytest.approx(local["women"].auc)
    groups = json.loads(as_json(record_of(local["cohort"])))["groups"]
    for ours, theirs in zip(remote["cohort"]["groups"], groups[:3], strict=True):  # Files also go by site.
        for column, other in zip(ours["columns"], theirs["columns"], strict=True):
            assert column["levels"] == other["levels"] and column["mean"] == pytest.approx(other["mean"])


def ask(sites, name, **changed):
    part = next(part for part in sites.study.parts if part.part == name)
    federation = Federation(
        sites.tap, intent=Intent(*part.terms.analyses, part.settings, run="0" * 12, part=name)
    )
    columns = replace(part.columns, **changed)
    if part.trains:
        return fit(federation, columns, part.training)
    return inquiries.describe(federation, Scope(columns, part.training.where))


def test_a_site_takes_only_the_expressions_and_inputs_that_it_approved(tmp_path):
    sites = Approved(tmp_path, STUDY, TABLES)
    with pytest.raises(PolicyError, match="`derive = "):
        ask(sites, "cohort", derive=read_derived("bmi = weight * (age == 71)"))
    with pytest.raises(PolicyError, match=r'`columns = \["bmi"\]`'):
        ask(sites, "crude", columns=("bmi", "age"))
    with pytest.raises(PolicyError, match="Its analyses are 'cohort'"):
        sites.train()
    with pytest.raises(PolicyError, match="only from a study"):
        ask(Approved(tmp_path, STUDY, TABLES, bound=False), "cohort")


def test_an_expression_cannot_read_what_the_sites_own_policy_hides(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    (policy := tmp_path / "policy.toml").write_text('columns = ["bmi", "weight", "age", "readmitted"]')
    rules = read_study(tmp_path / "study.toml").policy(policy, Policy())
    assert set(rules.columns) == {"weight", "age", "readmitted"}


def test_a_derived_level_of_one_person_is_not_named(tmp_path):
    study = 'derive = "old = band(age, 50, 200)"\n[analysis.cohort]\nkind = "describe"\ncolumns = "old"'
    ages = pa.array([250, *TABLES[0]["age"].to_pylist()[1:]])
    found = ask(Approved(tmp_path, study, [TABLES[0].set_column(2, "age", ages), *TABLES[1:]]), "cohort")
    assert "50 to under 200" in repr(found) and "200 or more" not in repr(found)


SUBGROUPS = "".join(
    f'[analysis.{name}]\nkind = "describe"\nwhere = {where}\n'
    for name, where in [("all", []), ("women", ["sex = F"]), ("men", ["sex = M"])]
)


@pytest.mark.parametrize(
    ("study", "column", "gaps", "names"),
    [
        (SHARED + SUBGROUPS, "sex", 2, "'all', 'women', 'men'"),
        (STUDY, "height", 1, "'cohort', 'crude'"),
    ],
)
def test_analyses_that_together_show_a_few_people_are_refused_before_any_sum(
    tmp_path, study, column, gaps, names
):
    sites = Approved(tmp_path, study, [with_gaps(TABLES[0], column, gaps), *TABLES[1:]])
    with pytest.raises(PolicyError, match=f"The totals of {names}"):
        ask(sites, sites.study.parts[0].part)
    assert '"Share"' not in (tmp_path / "s0.jsonl").read_text()
    heard = Heard()
    fedelm_sites.serve(tmp_path / "s0.csv", study=sites.path, dry_run=True, engine="flight", observer=heard)
    assert f"The totals of {names}" in heard.text and re.search(f"{column}: .*; {gaps} missing", heard.text)
    assert re.search(r"age: 18 to 8\d; 0 missing", heard.text)


def test_subgroups_of_nearly_equal_size_are_one_run(tmp_path):
    sites = Approved(tmp_path, SHARED + "[study]\nruns = 1\n" + SUBGROUPS, TABLES)
    whole, women, men = (ask(sites, name).groups[0].rows for name in ("all", "women", "men"))
    assert whole == women + men == 351


def test_a_cohort_may_exclude_a_few_rows_only_while_nothing_covers_them(tmp_path):
    def describe(text, folder, bound=True):
        (tmp_path / folder).mkdir(exist_ok=True)
        sites = Approved(tmp_path / folder, text, TABLES, bound)
        scope = Scope(sites.study.columns, sites.study.training.where)
        return inquiries.describe(sites.federation("describe"), scope)

    everyone = '[study]\nanalyses = ["describe"]\n'
    adults = 'where = "age >= 18"\n' + everyone
    with pytest.raises(PolicyError, match="keeps or excludes"):
        describe(adults, "first")
    assert describe(adults + "version = 2", "second").exclusions[0].rows == 9
    with pytest.raises(PolicyError, match="may differ"):
        describe(everyone, "second", bound=False)
    describe(everyone, "third")
    with pytest.raises(PolicyError, match="may differ"):
        describe(adults + "version = 2", "third")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[analysis."../a"]', "named by letters"),
        ('[analysis.a]\nkind = "tables"', "train, describe or evaluate"),
        ('[analysis.a]\nmodel = "b"', "earlier training"),
        ('[analysis.a]\nlayer = "linear"', "list its inputs"),
        ('[analysis.a]\nderive = "x = age"', "above"),
        ('[analysis.a]\nquery = "SELECT 1"', "no option 'query'"),
    ],
)
def test_a_slip_in_an_analysis_is_named(tmp_path, table, message):
    (tmp_path / "study.toml").write_text(SHARED + table)
    with pytest.raises(InputError, match=message):
        read_study(tmp_path / "study.toml")

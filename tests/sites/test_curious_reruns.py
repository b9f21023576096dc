"""The curious coordinator asks again, after small changes to a site's rows.

Each scene is played in two worlds that differ only in the planted people. If every total is the same in
both, then neither a total nor any difference of totals holds anything of them.
"""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

from curious import Curious
from fedelm.errors import PolicyError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.protocol.scoring import Score
from fedelm.federation.protocol.study import Appraise, Tabulate
from fedelm.federation.protocol.survival import CountPairs, CountTimes, SumRisks
from federations import train
from streams import LINEAR, Followed
from studies import Approved, visits

STUDY = 'target = "ill"\ngroup = "patient"\nlayer = "linear"\nC = 1\n'


def one_row(age):
    return visits(1, 9, age=[age])


def month(age):
    """Among 20 people who are well, one is ill, and one comes to intensive care eight times."""
    regular = {"age": age + np.arange(8), "ward": ["icu"] * 8, "ill": [0] * 8, "patient": ["regular"] * 8}
    return pa.concat_tables(
        [visits(20, 8, ill=[0] * 20), visits(1, 9, age=[age], ill=[1]), pa.table(regular)]
    )


FIRST, *OTHERS = (visits(60, seed) for seed in range(3))


@pytest.fixture
def totals(monkeypatch):
    """All that the coordinator has learnt, as bytes."""
    seen, honest = [], Federation.total

    def total(self, request):
        seen.append(pickle.dumps(sums := honest(self, request)))
        return sums

    monkeypatch.setattr(Federation, "total", total)
    return seen


def ask_everything(folder, *tables, text=STUDY):
    sites = Approved(folder, text, [pa.concat_tables(tables), *OTHERS], bound=text != STUDY)
    scope = Scope(sites.study.columns)
    inquiries.describe(sites.federation("describe"), scope)
    inquiries.evaluate(sites.federation("evaluate"), sites.train(deliver=True), scope)


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    ask_everything(folder := tmp_path_factory.mktemp("first"), FIRST)
    return folder


def in_both_worlds(totals, play):
    worlds = []
    for age in 47.0, 63.0:
        totals.clear()
        play(age)
        worlds.append(list(totals))
    assert len(worlds[0]) > 10
    return worlds


@pytest.mark.parametrize("change", [one_row, month])
def test_runs_after_a_change_hold_nothing_of_its_few_people(first_runs, tmp_path, totals, change):
    def play(age):
        ask_everything(shutil.copytree(first_runs, tmp_path / str(age)), FIRST, change(age))

    one, other = in_both_worlds(totals, play)
    assert one == other


def test_a_site_that_grants_differences_shows_them(first_runs, tmp_path, totals):
    """So the comparison above can fail."""
    granted = STUDY + '[study]\nanalyses = ["train", "describe", "evaluate"]\nallow_differences = true'

    def play(age):
        folder = shutil.copytree(first_runs, tmp_path / str(age))
        ask_everything(folder, FIRST, one_row(age), text=granted)

    one, other = in_both_worlds(totals, play)
    assert one != other


@pytest.mark.parametrize("rows", [[FIRST[1:]], [FIRST[1:], visits(1, 0, age=[47.0])]], ids=["gone", "edited"])
def test_no_total_follows_the_loss_of_one_row(first_runs, tmp_path, totals, rows):
    with pytest.raises(PolicyError, match="gone or changed"):
        ask_everything(shutil.copytree(first_runs, tmp_path / "later"), *rows)
    assert not totals


def test_a_stream_scores_no_bin_that_holds_only_one_persons_visits(tmp_path, totals):
    def patients(rows, seed):
        table = visits(rows, seed, ward=["east"] * rows)
        return table.set_column(
            2, "ill", pa.array(1 * (table["age"].to_numpy() + 20 * (-1) ** np.arange(rows) > 55))
        )

    options = {"target": "ill", "group": ("patient",), "layer": "linear", "C": 1}
    sites = Followed(tmp_path, [patients(60, seed) for seed in range(3)], rules="version = 3", **options)
    sites.update()
    totals.clear()
    regular = visits(8, 9, age=[99.0] * 8, ward=["east"] * 8, ill=[1] * 8, patient=["regular"] * 8)
    sites.update(pa.concat_tables([patients(30, 8), regular]), patients(30, 10), patients(32, 11))
    (scores,) = (sums for sums in map(pickle.loads, totals) if type(sums).__name__ == "ScoreSums")
    bins = scores.histograms[0].sum(axis=0)
    assert bins.sum() == 100 and np.count_nonzero(bins) > 4 and bins[bins > 0][-1] >= 8 + 4


def test_a_streams_update_holds_nothing_of_its_few_people(tmp_path, totals):
    def play(age):
        (folder := tmp_path / str(age)).mkdir()
        sites = Followed(
            folder, [FIRST, *OTHERS], rules="version = 2", target="ill", group=("patient",), **LINEAR
        )
        sites.update()
        model = sites.update(month(age), visits(20, 10), visits(20, 11))
        assert model.summary.rows.training == 240

    one, other = in_both_worlds(totals, play)
    assert one == other


OPTIONS = {"time": {"duration": "days"}, "weights": {"weight": "w"}, "three": {"task": "classification"}}
BINNED = {
    Score: ("histograms", "confusion", "counted"),
    Tabulate: ("below",),
    Appraise: ("groups",),
    CountTimes: ("rows", "people"),
    SumRisks: ("events",),
    CountPairs: ("table",),
}


def graded(rows, seed, kind):
    """In the order of age. Older people fare worse, and the youngest two differ."""
    random = np.random.default_rng(seed)
    age = np.linspace(30, 80, rows) + random.random(rows)
    risk = np.append([1, -1], (age[2:] - 55) / 15 + random.normal(size=rows - 2))
    if kind == "time":
        days = np.append([21, 24], np.clip(36 - 4 * risk[2:], 25, 49))
        return pa.table({"age": age, "days": days, "ill": 1 - np.arange(rows) % 2})
    ill = {"three": np.digitize(risk, [-0.6, 0.6]), "quantity": risk}.get(kind, 1 * (risk > 0))
    return pa.table({"age": age, "ill": ill} | ({"w": 1.0 + 2 * ill} if kind == "weights" else {}))


class Rerun:
    """Three served sites, whose rows are described and scored by one model. The first gets more rows."""

    def __init__(self, kind):
        self.tables, options = [graded(100, seed, kind) for seed in range(3)], OPTIONS.get(kind, {})
        self.model = train([graded(400, 7, kind)], "ill", layer="linear", C=1, **options)
        self.text = 'target = "ill"\n' + "".join(f'{name} = "{value}"\n' for name, value in options.items())

    def open(self, folder, *lots):
        folder.mkdir(exist_ok=True)
        tables = [pa.concat_tables([self.tables[0], *lots]), *self.tables[1:]]
        sites = Approved(folder, self.text, tables, bound=False)
        return sites.federation, Scope(sites.study.columns)

    def ask(self, folder, *lots):
        federation, scope = self.open(folder, *lots)
        cohort = inquiries.describe(federation("describe"), scope)
        return cohort, inquiries.evaluate(federation("evaluate"), self.model, scope)

    def bins(self, folder, lot, requests):
        federation, scope = self.open(folder, lot)
        scope.begin(federation := federation("evaluate"))
        totals = ((vars(federation.total(each)), BINNED[type(each)]) for each in requests)
        return [np.concatenate([sums[part].ravel() for part in parts]) for sums, parts in totals]


def parting(request):
    """With an edge between the two youngest new people, as some run will have."""
    if isinstance(request, Tabulate):
        return replace(request, edges=np.full((*request.wanted.shape, 1), 35.0))
    if isinstance(request, CountPairs):
        return replace(request, times=np.array([22.0]), table=None)
    return replace(request, edges=np.array([22.0])) if isinstance(request, CountTimes | SumRisks) else request


@pytest.mark.parametrize(
    ("kind", "swapped", "asked"),
    [
        ("weights", ["ill", "w"], [Score, Tabulate]),
        ("three", ["ill"], [Score]),
        ("quantity", ["ill"], [Appraise]),
        ("time", ["ill"], [CountTimes, SumRisks]),
        ("time", ["ill", "days"], [CountPairs]),
    ],
)
def test_no_bin_of_a_later_run_holds_one_new_persons_outcome(tmp_path, monkeypatch, kind, swapped, asked):
    """In another world, two new people have each other's outcomes. Less the first run, a bin would tell."""
    sites, lot, curious = Rerun(kind), graded(30, 5, kind), Curious(monkeypatch)
    other = lot = lot.set_column(0, "age", [np.append([31, 38, 39, 40, 41], np.linspace(43, 80, 25))])
    for name in swapped:
        other = other.set_column(lot.column_names.index(name), name, lot[name].take([1, 0, *range(2, 30)]))
    sites.ask(first := tmp_path / "first")
    last = {type(each): each for each, _ in curious.heard}
    requests = [parting(last[each]) for each in asked]

    def alike(folder):
        worlds = (sites.bins(folder(at), rows, requests) for at, rows in enumerate([lot, other]))
        return [np.allclose(*pair, rtol=0, atol=1e-6) for pair in zip(*worlds, strict=True)]

    assert all(alike(lambda at: shutil.copytree(first, tmp_path / f"later{at}")))
    # Rows that were there from the start are binned as they are, so each comparison can fail.
    assert not any(alike(lambda at: tmp_path / f"fresh{at}"))


@pytest.mark.parametrize("kind", ["weights", "three"])
def test_scores_and_quartiles_stay_close_as_lots_come(tmp_path, kind):
    sites, lots = Rerun(kind), [graded(40, seed, kind) for seed in (4, 5)]
    results = [sites.ask(tmp_path, *lots[:count]) for count in range(3)]
    (cohort, got), table = results[-1], pa.concat_tables([*sites.tables, *lots])
    y, risks = table["ill"].to_numpy(), sites.model.predict_proba(table)
    weights = table["w"].to_numpy() if kind == "weights" else None
    aucs = [roc_auc_score(y == k, own, sample_weight=weights) for k, own in enumerate(risks.T)]
    assert got.rows == len(table) and got.auc == pytest.approx(np.mean(aucs), abs=0.001)
    assert got.accuracy == pytest.approx(accuracy_score(y, sites.model.predict(table), sample_weight=weights))
    for k, group in enumerate(cohort.groups[1:]):
        ages = table["age"].to_numpy()[y == k]
        assert group.columns[0].mean == pytest.approx(ages.mean())
        assert group.columns[0].quartiles == pytest.approx(np.quantile(ages, [0.25, 0.5, 0.75]), abs=1)
    # The pools are the same in a repeated run, whatever the order of the rows.
    again = sites.ask(tmp_path, *lots[::-1])
    assert again[0].groups[1].columns[0].quartiles == cohort.groups[1].columns[0].quartiles
    np.testing.assert_allclose(again[1].curves[0].roc, got.curves[0].roc)

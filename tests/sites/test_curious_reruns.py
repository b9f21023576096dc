"""The curious coordinator asks again, after small changes to a site's rows.

Each scene is played in two worlds that differ only in the planted people. If every total is the same in
both, then neither a total nor any difference of totals holds anything of them.
"""

import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

from fedelm.errors import PolicyError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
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

"""The table of a cohort, against pandas on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from fedelm import InputError
from fedelm.federation.coordinator.study.suppression import hidden_counts
from fedelm_sites import describe


def ward(rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.integers(30, 80 + 5 * seed, rows),
            "dose": np.where(random.random(rows) < 0.3, np.nan, 1e6 + random.lognormal(0, 2, rows)),
            "kind": random.choice(["a", "b", None], rows),
            "sex": random.integers(2, size=rows),
            "y": random.choice(["ill", "well"], rows),
        }
    )


def columns_of(group):
    return {column.name: column for column in group.columns}


def test_each_figure_overall_by_outcome_and_by_site():
    frames = [ward(150, 0), ward(101, 1)]
    pooled, cohort = pd.concat(frames), describe(frames, target="y")
    expected = {"All": pooled, **dict(list(pooled.groupby("y"))), "table1": frames[0], "table2": frames[1]}
    assert [group.name for group in cohort.groups] == list(expected)
    alone = {group.name: group for group in describe(pooled, target="y").groups}
    for group, rows in zip(cohort.groups, expected.values(), strict=True):
        got = columns_of(group)
        assert group.rows == len(rows)
        for name in "age", "dose":
            quartiles = rows[name].quantile([0.25, 0.5, 0.75]).to_numpy()
            assert (got[name].mean, got[name].sd) == pytest.approx(
                (rows[name].mean(), rows[name].std()), 1e-9
            )
            exact = got[name].quartiles
            if group.by == "outcome":  # Several sites count a class in bins of five people.
                ranks = np.searchsorted(np.sort(pooled[name]), [exact, quartiles])
                assert np.abs(ranks[0] - ranks[1]).max() <= 7
                exact = columns_of(alone[group.name])[name].quartiles
            assert exact == pytest.approx(quartiles, abs=np.ptp(quartiles) / 100)
        for name in "kind", "sex":
            assert got[name].levels == rows[name].value_counts().rename(str).to_dict()
        for name in "age", "dose", "kind":
            assert got[name].missing_share == pytest.approx(rows[name].isna().mean())


def test_rows_without_a_target_or_a_weight_stay_out_and_no_target_is_needed():
    frame = ward(100, 0).assign(w=[0] * 10 + [2] * 90, y=[1.5, 2.5] * 46 + [None] * 8)
    cohort = describe(frame, target="y", weight="w")
    assert (cohort.groups[0].rows, cohort.skipped_rows) == (82, 18)
    assert columns_of(cohort.groups[0])["y"].mean == pytest.approx(2)
    (whole,) = describe(frame).groups
    assert (whole.rows, columns_of(whole)["y"].missing) == (100, 8)


def test_nothing_shows_a_few_rows():
    frame = ward(100, 0).assign(
        kind=["secret"] * 2 + ["a", "b"] * 49, sex=[1] * 3 + [0] * 97, dose=[7.25] * 4 + [None] * 96
    )
    cohort = describe(frame, target="y")
    assert "secret" not in repr(cohort) and "7.25" not in repr(cohort)
    for got in map(columns_of, cohort.groups):
        assert got["sex"].levels == {"0": None, "1": None}
        assert got["sex"].mean is got["dose"].mean is got["dose"].missing is got["dose"].missing_share is None
    with pytest.raises(InputError, match="under 5 people"):
        describe(frame, where="sex=1")


def test_a_small_site_or_class_hides_another():
    cohort = describe([ward(60, 0), ward(40, 1), ward(3, 2)], target="y", ignore=["dose", "kind"])
    assert [group.rows for group in cohort.groups if group.by == "site"] == [60, None, None]


@pytest.mark.parametrize("seed", range(25))
def test_no_small_count_follows_from_the_others(seed):
    """An integer program looks for another table that would show the same figures."""
    random = np.random.default_rng(seed)
    shape = random.integers(2, 5, size=2)
    counts = random.choice([0, 1, 3, 4, 5, 9, 40], shape, p=[0.15, 0.06, 0.06, 0.06, 0.17, 0.2, 0.3]).astype(
        float
    )
    totals, sizes = counts.sum(axis=1, keepdims=True), counts.sum(axis=0, keepdims=True)
    by_level, by_cell = hidden_counts([totals, counts])
    (by_group,) = hidden_counts([sizes.T])
    cells = np.eye(counts.size).reshape(*shape, -1)
    figures = np.vstack([cells.reshape(counts.size, -1), cells.sum(axis=1), cells.sum(axis=0)])
    hidden, values = np.concatenate([by_cell, by_level, by_group], axis=None), figures @ counts.ravel()
    shown = np.vstack([figures[~hidden], np.ones(counts.size)])
    same = LinearConstraint(shown, shown @ counts.ravel(), shown @ counts.ravel())
    small = (values > 0) & (values < 5)
    assert hidden[small].all() and (small.any() or not hidden.any())
    for figure in figures[small]:
        ends = [
            milp(sign * figure, constraints=same, integrality=1, bounds=Bounds(0)).fun for sign in (1, -1)
        ]
        assert ends[0] + ends[1] < -0.5

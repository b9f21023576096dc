from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from fedelm.errors import InputError


def site(y=(0, 1, 0, 1, 0, 1), **columns):
    return pa.table({"x": np.arange(len(y)) / 2, "y": list(y), **columns})


@pytest.mark.parametrize(
    ("sites", "task"),
    [
        ([["a", "b"]], "classification"),
        ([[1, 2, 3] * 2], "classification"),
        ([[1.0] * 3, [2.0] * 3, [7]], "classification"),
        ([[0], [1]], "classification"),
        ([[1] * 4, ["other"] * 4], "classification"),
        ([[0.5, 1.5] * 4], "regression"),
        ([[1, 2] * 4, [1, 2.5]], "regression"),
        ([list(range(30)) * 3], "regression"),
        ([[120, 340, 95], [77, 410]], "regression"),
    ],
)
def test_the_task_is_inferred(load, sites, task):
    assert load(*map(site, sites)).schema.task == task


def test_several_targets(load):
    assert load(site(z=[True, False] * 3), target=("z", "y")).schema.task == "multilabel"
    numbers = load(site(z=[1, 2] * 3), target=("z", "y"))
    assert (numbers.schema.task, numbers.schema.targets) == ("regression", ("z", "y"))
    assert numbers.rows.targets[:2].tolist() == [[1, 0], [2, 1]]
    answers = load(site(["yes", "no"], z=["no", "no"]), target=("y", "z"), positive=("Yes",))
    assert (answers.schema.task, answers.rows.targets.tolist()) == ("multilabel", [[1, 0], [0, 0]])


def test_the_task_can_be_overridden(load):
    assert load(site(), task="regression").schema.classes == ()
    assert load(site([0.5, 1.5]), task="classification").schema.classes == ("0.5", "1.5")


def test_positive_labels(load):
    table = load(site([0, 1, 2, None]), site([4.0, 0.0]), positive=("1", "2", "3", "4"))
    assert table.schema.classes == ("0", "1")
    np.testing.assert_array_equal(table.rows.targets.ravel(), [0, 1, 1, np.nan, 1, 0])


def test_however_rows_are_dealt_the_schema_and_the_draws_are_the_same(load):
    random = np.random.default_rng(0)
    pool = site(
        random.choice(["ill", "well", "unsure"], 120),
        ward=random.choice(["North", "South", "East", "West"], 120),
        code=[f"p{n}" for n in range(120)],
        dose=[None] * 60 + list(random.normal(size=60)),
    )
    whole = load(pool)
    for ordered in (pool, pool.sort_by("y"), pool.sort_by("ward")):
        for edges in ([0, 1, 3, 120], range(0, 121, 15)):
            parts = [ordered[start:stop] for start, stop in pairwise(edges)]
            for dealt in (load(*parts), load(*parts[::-1])):
                assert dealt.schema == whole.schema
                assert sorted(dealt.rows.draw) == sorted(whole.rows.draw)


def test_spellings_do_not_depend_on_the_order_of_sites(load):
    first, second = site(["Ill", "Well"]), site(["ILL", "WELL"]).rename_columns(["X", "Y"])
    assert load(first, second).schema == load(second, first).schema == load(first).schema


def test_a_column_that_only_one_of_three_sites_has_is_left_out(load):
    assert load(site(), site(z=range(6)), site()).left_out == {"z": "only site s2 has it"}


@pytest.mark.parametrize("others", [1, 2])
def test_a_column_that_a_site_lacks_is_an_error(load, others):
    sites = [site(), *[site(z=range(6))] * others]
    with pytest.raises(InputError, match=r"Site s1 has no column 'z'.*ignore='z'"):
        load(*sites)
    assert load(*sites, ignore=("z",)).kinds == {"x": "number"}


def test_a_useless_column_may_be_lacking(load):
    assert load(site(), site(id=list("abcdef"), blank=[None] * 6)).left_out.keys() == {"id", "blank"}


def test_a_categorical_type_makes_a_category(load):
    assert load(site(z=pa.array([5, 6] * 3).dictionary_encode())).schema.categories[0].levels == ("5", "6")


def test_numbers_at_one_site_and_words_at_another(load):
    sites = site(z=range(6)), site(z=["-"] * 6)
    with pytest.raises(InputError, match="'z' holds numbers at site s1 but words at site s2"):
        load(*sites)
    assert load(*sites, missing=("-",)).kinds["z"] == "number"
    with pytest.raises(InputError, match="'y' holds numbers at site s1 but words at site s2"):
        load(site([0.5, 1.5]), site(["low", "high"]))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a", "A"], {}, "one class"),
        ([None, None], {}, "empty in every row"),
        ([0, 1], {"positive": ("2",)}, "matches no label.*'0', '1'"),
        ([0, 1], {"positive": ("0", "1")}, "matches every label"),
        ([0, 1], {"positive": ("1",), "task": "regression"}, "cannot go with"),
        (["a", "b"], {"task": "regression"}, "not a number"),
        (["a", "b"], {"target": ("y", "dose")}, "not a number"),
        ([0, 2], {"task": "multilabel"}, "only 0 and 1"),
        ([0, 1], {"task": "classification", "target": ("y", "dose")}, "one target"),
        ([0, 1], {"target": ("y", "Y")}, "twice"),
        ([0, 1], {"target": ()}, "target"),
        ([0, 1], {"ignore": ("y",)}, "is a target"),
        ([0, 1], {"ignore": ("x", "dose")}, "No column is left"),
        ([0, 1], {"ignore": ("doze",)}, "ignore names. Did you mean 'dose'"),
        ([0, 1], {"ignore": ("x,dose",)}, "Repeat the option"),
        ([0, 1], {"categorical": ("doze",)}, "categorical names. Did you mean 'dose'"),
        ([0, 1], {"missing": ("doze=0",)}, "missing names. Did you mean 'dose'"),
        ([0, 1], {"group": ("doze",)}, "group names. Did you mean 'dose'"),
    ],
)
def test_refusals(load, y, options, message):
    with pytest.raises(InputError, match=message):
        load(site(y, dose=[1, 2]), **options)

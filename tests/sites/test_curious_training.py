"""The curious coordinator looks for planted people in the sums of training."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from curious import Curious
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.columns import SumClasses
from fedelm.federation.protocol.forest import SumLevels
from fedelm.optim.folds import Folds
from fedelm.optim.linear import unpacked
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from federations import dealt, engine_of, table_of, train

ROWS = 250
COLUMNS = {"group": ("id",), "ignore": ("id",), "weight": "w"}


def rows_of(table, model):
    (rows,) = parse(open_source(table), model.schema)
    return rows


@pytest.fixture(scope="module")
def people():
    """The columns, and four planted people. A person's fold follows from the id alone."""
    random = np.random.default_rng(0)
    own = {"id": [f"p{row}" for row in range(ROWS)], "w": np.ones(ROWS), "age": random.normal(size=ROWS)}
    table = pa.table(own | {"y": random.normal(size=ROWS)})
    folds = Folds.CROSS.part_of(rows_of(table, train([table], layer="linear", **COLUMNS)).draw, 0.0)
    first, _, third, fourth, fifth = (np.flatnonzero(folds == fold) for fold in range(5))
    alone, odd, dosed, grave = planted = first[:4]

    ward = random.choice(["east", "west", "south"], ROWS).astype(object)
    ward[[alone, *third[:6], *fourth[:6]]] = "annexe"  # One of its people is alone in a fold.
    ward[[odd, dosed]] = "west", "south"
    wing = np.where((ward == "east") | (np.arange(ROWS) == odd), "new", "old")  # It is a ward, and one more.
    dose = random.uniform(1, 9, ROWS) * (ward != "south") * (random.random(ROWS) < 0.3)
    dose[dosed] = 6.1137  # Nobody else in that ward has any.
    cost = own["age"] + (ward == "west") + dose / 4 + random.normal(size=ROWS)
    grade = np.where(cost > 0.5, "ill", "well").astype(object)
    outcomes = {"number": cost, "two": grade.copy(), "three": grade}
    grade[[grave, *fourth[6:12], *fifth[:6]]] = "grave"  # One of this class is alone in a fold.
    return own | {"ward": ward, "wing": wing, "dose": dose}, outcomes, np.isin(np.arange(ROWS), planted)


def changed(columns, who, seed):
    """Those people have other weights, values and outcomes. Their levels stay."""
    random, y = np.random.default_rng(seed), columns["y"].copy()
    y[who] = random.choice(y[~who] if who.sum() < 5 else y, who.sum())
    moved = {name: columns[name] * (1 + who * random.uniform(-0.1, 0.1, ROWS)) for name in ("age", "dose")}
    return columns | moved | {"y": y, "w": 1 + who * random.uniform(0, 1, ROWS) * (who.sum() >= 5)}


def singling_out(requests, columns, planted):
    """The totals in which an entry, or a mix of two, moves with the planted people and with nobody else."""

    def totals(columns):
        site = Federation(engine_of([pa.table(columns)]))
        site.begin()
        return [(type(each).__name__, *part) for each in requests for part in vars(site.total(each)).items()]

    tables = columns, changed(columns, planted, 0), *(changed(columns, ~planted, seed) for seed in range(3))
    heard, *again = map(totals, tables)
    names = np.repeat([f"{kind}.{name}" for kind, name, _ in heard], [sums.size for *_, sums in heard])
    base, own, *others = (np.concatenate([sums.ravel() for *_, sums in each]) for each in (heard, *again))
    own, others = own - base, np.transpose(others - base)
    sizes = np.copysign(np.linalg.norm(others, axis=1), others[:, 0])
    # Counts are exact, and known to be. Two sums that the others move alike cancel them.
    summed, mixes = ~np.char.startswith(names, "Count") & (base != base.round()), defaultdict(list)
    for at in np.flatnonzero(summed & (np.abs(sizes) > 1e-4)):
        mixes[tuple((others[at] / sizes[at]).round(8))].append(at)
    found = {*names[summed & (np.abs(sizes) < 1e-10) & (np.abs(own) > 1e-4)]}
    return found.union(*(names[at] for at in mixes.values() if np.ptp(own[at] / sizes[at]) > 1e-4))


@pytest.mark.parametrize("outcome", ["number", "two", "three"])
@pytest.mark.parametrize("layer", ["auto", "linear"])
def test_no_mix_of_two_sums_of_training_holds_a_planted_person(monkeypatch, people, layer, outcome):
    (columns, outcomes, planted), curious = people, Curious(monkeypatch)
    columns = columns | {"y": outcomes[outcome]}
    model = train(
        dealt(pa.table(columns), 3), layer=layer, **COLUMNS, neurons=20 if layer == "auto" else None
    )
    monkeypatch.undo()
    found = singling_out([request for request, _ in curious.heard], columns, planted)
    assert found <= ({"Prepare.grams", "Linearise.grams"} if layer == "linear" else set())

    # Nor does any mix of the inputs that have two values, or the fit itself would give that outcome.
    X = model.encoding.features(rows_of(pa.table(columns), model))
    if layer == "linear":
        marks = np.column_stack([np.ones(ROWS), X])
        assert np.sum(marks.T * np.linalg.pinv(marks), axis=0).max() < 0.5
        assert any("no term for 'wing = new', 'wing = old'" in each for each in model.summary.warnings)
        # The exact products of a linear model are a stated limit. Its robust errors add no such product.
        (squares,) = {sums["squares"].size for _, sums in curious.heard if "pearson" in sums} - {0}
        assert squares == len(model.summary.coefficients)


def test_a_level_that_is_a_mix_of_others_and_one_person_has_no_term():
    random = np.random.default_rng(0)
    ward, y = random.choice(list("abcde"), 200), random.normal(size=200)
    wing = np.isin(ward, list("ab"))
    for odd, terms in (0, 5), (1, 5), (4, 5), (5, 6):
        table = pa.table({"ward": ward, "wing": 1 + (wing | (np.cumsum(~wing) <= odd)), "y": y})
        summary = train(dealt(table, 3), layer="linear").summary
        assert len(summary.coefficients) == terms
        assert any("no term for" in each for each in summary.warnings) == (0 < odd < 5)


def test_a_few_gaps_cost_a_category_no_term():
    ward = [None, None, *np.resize(["east", "north", "west"], 58)]
    table = pa.table({"ward": ward, "sex": [*"fm" * 29, "f", None], "y": np.arange(60) ** 0.5 % 1})
    summary = train(dealt(table, 3), layer="linear").summary
    assert [term.level for term in summary.coefficients] == [None, "m", "north", "west"]
    assert not any("no term" in each for each in summary.warnings)


def test_the_covariance_hides_the_one_dose_in_a_ward(monkeypatch, people):
    (columns, outcomes, _), curious, errors = people, Curious(monkeypatch), []
    for shift in range(4):  # Other outcomes give other noise.
        table = pa.table(columns | {"y": outcomes["number"] + shift})
        train(dealt(table, 3), layer="auto", neurons=9, C=1.0, tol=0.1, **COLUMNS)
        request, sums = next(each for each in curious.heard if "moments" in each[1])
        X = request.layer.warped(request.encoding.features(rows_of(table, request.encoding)))
        largest, dose = np.abs(X).max(axis=0), request.encoding.schema.numbers.index("dose")
        errors.append(((unpacked(sums["moments"]) - X.T @ X) / np.outer(largest, largest))[dose, 2:])
        curious.heard.clear()
    assert 0.8 < np.std(errors) < 2


def test_a_sparse_column_that_one_of_a_class_has_is_summed_as_a_count(monkeypatch):
    random, curious = np.random.default_rng(0), Curious(monkeypatch)
    ill = np.arange(200) < 60
    dose = random.uniform(1, 9, 200) * ((np.arange(200) == 0) | (np.arange(200) >= 150))
    table = pa.table({"dose": dose, "age": random.normal(size=200), "y": 1 * ill})
    model = train(dealt(table, 3), layer="auto", neurons=20)
    X = model.encoding.features(rows_of(table, model))
    for layer in (request.layer for request, sums in curious.heard if "moments" in sums):
        rules = layer.rules[layer.rules.conditions[:, 0, 0] == model.schema.numbers.index("dose")]
        assert len(rules) and set((rules(X[:1]) / rules.gains).ravel()) <= {0, 1}


def test_two_small_levels_that_are_one_person_apart_give_no_residual(monkeypatch):
    random, curious = np.random.default_rng(0), Curious(monkeypatch)
    street = np.repeat(np.arange(70), 5)
    town = np.append(street, np.arange(35))  # Half the towns have one more person, who has no street.
    streets = [*(f"s{each}" for each in street), *[None] * 35]
    table = pa.table(
        {"street": streets, "town": [f"t{each:02}" for each in town], "y": random.normal(size=385)}
    )
    model = train(dealt(table, 3), layer="auto", neurons=5, independent_rows=True)
    rows = rows_of(table, model)
    X, T = model.encoding.features(rows), model.encoding.targets(rows)
    request, sums = next(each for each in curious.heard if isinstance(each[0], SumLevels))
    cells = request.cells[X[:, request.input].astype(int), 0]
    exact = np.bincount(cells + 1, (T - request.effects.scores(X))[:, 0])[1:]
    assert 1.4 < np.std(sums["G"][:, 0] - exact) < 2.8


def test_the_means_by_class_hide_the_one_person_of_a_class_with_a_value(monkeypatch):
    random, curious = np.random.default_rng(0), Curious(monkeypatch)
    X, y = random.uniform(1, 9, (150, 30)) * (random.random((150, 30)) < 0.2), np.arange(150) % 5 == 0
    model = train(dealt(table := table_of(X, y=1 * y), 3), layer="auto", neurons=29, C=0.1, tol=0.1)
    request, sums = next(each for each in curious.heard if isinstance(each[0], SumClasses))
    X = request.encoding.features(rows_of(table, model))
    exact = X[y].clip(-request.limits, request.limits).sum(axis=0)
    assert 0.7 < np.std((sums["totals"][1] - exact) / request.limits) < 1.5

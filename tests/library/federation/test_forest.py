from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score

import fedelm
from fedelm.errors import InputError, ProtocolError
from fedelm.features.encoding import Expansion, possible_inputs
from fedelm.features.statistics import ColumnStatistics
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.growth import forest as growing
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.forest import CountLevels, SumLevels
from fedelm.forest import histogram
from fedelm.forest.grower import Grower, Settings
from fedelm.forest.histogram import Block, Histograms
from fedelm.forest.predictor import LEAF
from fedelm.forest.steps import CLOSED, Advance, Level, TreeSums
from fedelm.layers.forest import folds_of
from fedelm.losses import LOSSES
from fedelm.noise import Noise, Source, hashed
from fedelm.onnx_export import export_onnx
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from federations import dealt, engine_of, settings, table_of, train
from garbling import Tap
from streams import Followed

QUICK = Settings(folds=5, steps=24, depth=5, width=16, sample=0.8)
FEW = {"layer": "grown", "neurons": 8}


@pytest.fixture(autouse=True, scope="module")
def short_growth():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(growing, "USUAL", QUICK)
        patch.setattr(growing, "LARGE", replace(QUICK, folds=1))
        yield


def block_of(bins, T, persons=None):
    keys, rows = hashed(np.arange(len(T))), len(T)
    folds = np.arange(rows) % 5 if persons is None else persons % 5
    persons = keys if persons is None else hashed(persons)
    scores, sites = np.zeros((rows, 5, T.shape[1])), np.zeros(rows, np.uint16)
    return Block(bins.astype(np.uint8), T, np.ones(rows), scores, folds, keys, persons, sites)


def noise_of(blocks, rows, salt=0):
    noise = Noise(rows, salt)
    return Source(noise, noise.seeds(np.concatenate([np.zeros(0, np.uint64), *(b.keys for b in blocks)])))


def grown(sites, threads=1, grouped=False):
    """From the blocks of each site. With the trees come all steps and their totals."""
    rows, heard = sum(len(block.bins) for own in sites for block in own), []
    halves = [Histograms(own, LOSSES["squared"], noise_of(own, rows), 5, 0.8, threads) for own in sites]

    def total(step):
        step.check()
        assert all(half.can_take(step) for half in halves)
        parts = [vars(half.advance(step)).values() for half in halves]
        heard.append((step, TreeSums(*map(sum, zip(*parts, strict=True)))))
        return heard[-1][1]

    (_, columns), outputs = sites[0][0].bins.shape, sites[0][0].targets.shape[1]
    ranges = np.tile(np.uint8([0, 99]), (columns, 1))
    grower = Grower(QUICK, ranges, np.ones((5, columns), bool), rows, outputs, 0)
    return grower.grow(total, grouped=grouped), heard


def corner(rows=1200, outputs=2, persons=None):
    random = np.random.default_rng(0)
    bins = random.integers(100, size=(rows, 4))
    if persons is not None:
        bins[:, :2] = bins[persons, :2]
    signal = np.column_stack([(bins[:, 0] > 30) & (bins[:, 1] < 60), bins[:, 2] / 100 - 0.5])[:, :outputs]
    return block_of(bins, signal + 0.1 * random.normal(size=signal.shape), persons)


def part(block, rows):
    return Block(*(values[rows] for values in vars(block).values()))


def walked(trees, bins, fold):
    """Each row's leaf in each round, found node by node."""
    found, start = [], 0
    for size in trees.sizes:
        columns, nodes = trees.columns[start : start + size], np.full(len(bins), fold)
        for order, node in enumerate(np.flatnonzero(columns != LEAF)):
            here = nodes == node
            nodes[here] = trees.folds + 2 * order + (bins[here, columns[node]] > trees.cuts[start + node])
        found.append(np.cumsum(trees.columns == LEAF)[start + nodes] - 1)
        start += size
    return np.array(found)


def test_the_trees_learn_and_predict_as_a_plain_walk_does():
    block = corner()
    trees, _ = grown([[block]])
    by_fold = [trees.values[walked(trees, block.bins, fold)].sum(axis=0, dtype=float) for fold in range(5)]
    np.testing.assert_allclose(trees(block.bins, 3), by_fold[3], atol=1e-12)
    np.testing.assert_allclose(trees(block.bins), np.mean(by_fold, axis=0), atol=1e-12)
    assert r2_score(block.targets, np.choose(block.folds[:, None], by_fold)) > 0.75
    for damage in (
        {"columns": np.roll(trees.columns, 7)},
        {"sizes": trees.sizes[1:]},
        {"values": trees.values[1:]},
    ):
        with pytest.raises(InputError, match="malformed"):
            replace(trees, **damage)(block.bins)


def test_many_outputs_send_one_curvature_and_few_cells():
    block = corner()
    block = block_of(block.bins, np.tile(block.targets, 6))
    trees, heard = grown([[block]])
    assert {sums.leaves.shape[1] for _, sums in heard} == {13}
    assert max(step.level.tries[:, :, 3].max(initial=0) for step, _ in heard) == 3
    assert r2_score(block.targets, trees(block.bins)) > 0.7


def test_the_trees_are_the_same_however_the_rows_are_dealt_and_kept(monkeypatch):
    block = corner()
    whole, _ = grown([[block]])
    monkeypatch.setattr(histogram, "MEMORY_BYTES", 0)
    pieces = [part(block, rows) for rows in np.array_split(np.argsort(block.targets[:, 0]), 5)]
    apart, _ = grown([pieces[:3], pieces[3:], []], threads=2)
    for name in "columns", "cuts", "values":
        np.testing.assert_array_equal(getattr(whole, name), getattr(apart, name))


@pytest.mark.parametrize("rows_each", [1, 6])
def test_no_sum_covers_under_10_rows_or_5_people(rows_each):
    persons = np.arange(1200) // rows_each
    block = corner(outputs=1, persons=persons)
    _, heard = grown([[block]], grouped=rows_each > 1)
    members, covered = [[], []], []
    for (step, _), (following, _) in pairwise(heard):
        # The rows that could be in each node. The tree's sample is a part of them.
        level, nodes = step.level, {}
        for rows, (column, cut, *children) in zip(members[-2], level.splits, strict=True):
            nodes |= {
                child: rows & ((block.bins[:, column] > cut) == side) for side, child in enumerate(children)
            }
        members.append([nodes.get(node, block.folds != fold) for node, fold in enumerate(level.folds)])
        joins = iter(following.joins)
        for rows, tries in zip(members[-1], level.tries, strict=True):
            for column, start, width, cells in tries.astype(int):
                own = np.array([next(joins) for _ in range(cells)])
                if cells and own[0] != CLOSED:
                    joined = np.cumsum(own).take(
                        (block.bins[rows, column].astype(int) - start) // width, mode="clip"
                    )
                    covered += [persons[rows][joined == cell] for cell in range(1, own.sum() + 1)]
        for fold in range(5 if step.finished else 0):
            leaves = walked(step.finished, block.bins[block.folds != fold], fold)[0]
            covered += [persons[block.folds != fold][leaves == leaf] for leaf in np.unique(leaves)]
    assert 10 <= min(map(len, covered)) < 20
    assert 5 <= min(len(set(each)) for each in covered) < 12


def test_a_row_moves_a_cell_by_at_most_three_times_its_noise():
    def cells(odd, salt=0):
        """Of 30 rows, and of those with the odd one, in turn."""
        T = np.insert(np.zeros((199, 1)), 30, odd, axis=0)
        block = block_of(np.column_stack([np.arange(200) >= 30, np.arange(200) >= 31]), T)
        block = replace(block, folds=np.ones(200, int))
        site = Histograms([block], LOSSES["squared"], noise_of([block], 200, salt), 50, 1.0, 1)
        tries = np.array([[[column % 2, 0, 1, 2] for column in range(24)]] * 40)
        level, none = Level(np.zeros((0, 4), int), np.zeros(40, int), 40, tries), np.zeros(0, int)
        step = Advance(0, T[:0], None, level, False, none, np.ones((1, 1)), np.full(2, 1e-3), np.full(2, 2.0))
        assert site.advance(step).counts[:4, 0].tolist() == [30, 170, 31, 169]
        return site.advance(replace(step, number=1, joins=np.ones(1920, int))).cells[::2, 1] * 1e-3

    np.testing.assert_allclose(cells(1e9) - cells(0), [0, 6] * 480, atol=1e-9)
    assert np.std(np.diff(cells(1))[::2]) == pytest.approx(2 * 2**0.5, rel=0.25)
    assert abs(np.corrcoef(cells(0), cells(0, salt=1))[0, 1]) < 0.1


def test_a_fold_never_learns_its_own_rows():
    random = np.random.default_rng(0)
    block = corner(outputs=1)
    noise = random.normal(size=block.targets.shape)
    trees, _ = grown([[replace(block, targets=block.targets + noise / 2)]])
    by_fold = np.array([trees(block.bins, fold)[:, 0] for fold in range(5)])
    unseen, seen = (by_fold[(block.folds + shift) % 5, np.arange(len(noise))] for shift in (0, 1))
    leaks = [np.corrcoef(scores - block.targets[:, 0], noise[:, 0])[0, 1] for scores in (unseen, seen)]
    assert abs(leaks[0]) < 0.06 and leaks[1] > 0.1


def sales(rows, seed=0, products=150):
    """Many small levels with effects, as many without, and a step within some wards."""
    random = np.random.default_rng(seed)
    product, ward, x = (
        random.integers(products, size=rows),
        random.integers(5, size=rows),
        random.normal(size=rows),
    )
    effects = np.random.default_rng(99).normal(size=products)
    y = 2 * x + effects[product] + 2 * (ward % 2) * (x > 0) + 0.3 * random.normal(size=rows)
    labels = {"product": product, "till": random.integers(80, size=rows), "ward": ward}
    return pa.table({"x": x, "y": y} | {name: [f"{name[0]}{n}" for n in own] for name, own in labels.items()})


@pytest.fixture(scope="module")
def tap():
    tap = Tap(engine_of(dealt(sales(1500), 3, by="x")))
    tap.model = fit(Federation(tap), *settings(layer="grown", neurons=12))
    return tap


def test_small_levels_get_effects_and_honest_intervals(tap):
    new, model = sales(2000, seed=1), tap.model
    assert np.std(new["y"].to_numpy() - model.predict(new)) < 0.6  # Without the levels it is above 1.
    low, high = model.predict_interval(new, 0.9)
    assert 0.85 < np.mean((low <= new["y"].to_numpy()) & (new["y"].to_numpy() <= high)) < 0.96
    names, _ = model.predict_reasons(new, 2)
    assert np.mean(names == "product") > 0.25 and np.mean(names == "till") < 0.05
    unknown = new.slice(0, 2).set_column(2, "product", [["never sold", None]])
    assert not model.layer.forest.effects.levels(
        model.encoding.features(*parse(open_source(unknown), model.schema))
    )[:, 0].any()


def test_a_table_too_small_for_trees_has_the_effects_of_its_common_levels():
    random = np.random.default_rng(0)
    shop = np.append(random.integers(6, size=240), np.arange(6, 76))
    table = pa.table({"shop": [f"s{n}" for n in shop], "y": (shop < 3) + 0.1 * random.normal(size=310)})
    model = train([table], **FEW, categorical=("shop",), independent_rows=True)
    assert not model.layer.forest.leaves and r2_score(table["y"], model.predict(table)) > 0.8


def test_levels_are_counted_before_they_are_summed(tap):
    (rows,) = parse(open_source(sales(1500)), tap.model.schema)
    X, folds = tap.model.encoding.features(rows).astype(int), folds_of(rows.draw, 0.0, 5)
    requests = [wire.decode(request) for request, _ in tap.exchanges]
    sums = [each for each in requests if isinstance(each, SumLevels)]
    assert sums and any(isinstance(each, CountLevels) for each in requests)
    for request in sums:
        sizes = np.bincount(1 + request.cells[X[:, request.input], folds])
        assert sizes[1:].min() >= 5 and not 0 < sizes[0] < 5


def test_the_file_and_onnx_hold_the_forest_and_the_effects(tap, tmp_path):
    assert tap.model.layer.forest.leaves and tap.model.layer.forest.effects
    tap.model.save(tmp_path / "model.parquet")
    model, new = fedelm.load(tmp_path / "model.parquet"), sales(300, seed=2, products=160)
    np.testing.assert_array_equal(model.predict(new), tap.model.predict(new))
    export_onnx(model, tmp_path / "model.onnx")
    feed = {name: new[name].to_numpy() for name in ("x", "product", "till", "ward")}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(found, model.predict(new), atol=1e-9)


@pytest.mark.filterwarnings("ignore::fedelm.errors.FitWarning", "ignore:overflow")
def test_a_value_that_overflows_counts_as_any_beyond_the_last_edge(tmp_path):
    def with_x(table, x):
        return table.set_column(0, "x", pa.array(x))

    old, new = sales(600, products=4), sales(60, seed=1, products=4)
    model = train([with_x(old, old["x"].to_numpy() / 10)], **FEW)
    assert model.layer.forest.binning.directions.size
    signs = np.sign(new["x"].to_numpy())
    expected, wild = model.predict(with_x(new, 1e6 * signs)), with_x(new, 1e308 * signs)
    np.testing.assert_allclose(model.predict(wild), expected, atol=1e-9)
    export_onnx(model, tmp_path / "model.onnx")
    feed = {name: wild[name].to_numpy() for name in ("x", "product", "till", "ward")}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_step_that_does_not_follow_is_refused(tap):
    requests = [wire.decode(request) for request, _ in tap.exchanges]
    first = next(at for at, each in enumerate(requests) if isinstance(each, Advance))
    step, site = requests[first], Federation(engine_of([sales(1500)]))
    tries = step.level.tries + np.int16([99, 0, 0, 0])
    for wrong in requests[first + 1], replace(step, level=replace(step.level, tries=tries)):
        site.begin()
        for request in requests[:first]:
            if type(request).__name__ in ("SumColumns", "Prepare", "PlantForest"):
                site.total(request)
        with pytest.raises(ProtocolError, match="does not fit"):
            site.total(wrong)


def checks(rows, seed=0, kind="number"):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 3))
    side = (X[:, 0] > 0.3) != (X[:, 1] > -0.3)
    y = {
        "number": 2 * side + 0.2 * random.normal(size=rows),
        "count": random.poisson(1 + 19 * side),
        "two": side * 1,
        "three": side * (1 + (X[:, 2] > 0)),
    }
    return table_of(X, y=y[kind])


@pytest.mark.parametrize(
    ("loss", "kind"), [("l1", "number"), ("poisson", "count"), ("logistic", "two"), ("auto", "three")]
)
def test_every_loss_and_task_has_a_forest(loss, kind):
    model, new = train(dealt(checks(600, 0, kind), 2), **FEW, loss=loss, tol=0.01), checks(500, 1, kind)
    assert len(model.layer.forest) == model.schema.outputs
    found = model.predict(new)
    assert r2_score(new["y"], found) > 0.7 if not model.schema.classes else np.mean(found == new["y"]) > 0.9


def test_a_lone_forest_is_weighed_on_the_rows_that_it_never_saw(monkeypatch):
    monkeypatch.setattr(growing, "MANY_ROWS", 1000)
    tap, new = Tap(engine_of(dealt(checks(2500), 2))), checks(500, 1)
    model = fit(Federation(tap), *settings(**FEW))
    assert model.layer.forest.is_lone and r2_score(new["y"], model.predict(new)) > 0.85
    request, replies = [each for each in tap.exchanges if type(wire.decode(each[0])).__name__ == "Prepare"][
        -1
    ]
    assert 200 < wire.total(wire.decode(request), map(wire.decode, replies)).rows.sum() < 300


def test_the_effects_of_a_large_table_need_no_trees(monkeypatch):
    monkeypatch.setattr(growing, "MANY_ROWS", 1000)
    monkeypatch.setattr(growing, "FEWEST_CASES", 10**6)
    model, new = train(dealt(sales(2000), 2), **FEW), sales(500, seed=1)
    assert model.layer.forest.is_lone and not model.layer.forest.leaves
    assert np.std(new["y"].to_numpy() - model.predict(new)) < 0.8


@pytest.mark.parametrize("why", ["groups", "events"])
def test_a_tenth_of_few_groups_or_events_is_not_fitted_on(monkeypatch, why):
    monkeypatch.setattr(growing, "MANY_ROWS", 1000)
    table = checks(1200, kind="two" if why == "events" else "number")
    table = table.append_column("plant", [np.arange(1200) % 30])
    model = train([table], **FEW, **{"group" if why == "groups" else "ignore": ("plant",)})
    assert model.layer.forest.trees.folds == 5


def test_a_stream_keeps_the_forest_of_its_first_rows(tmp_path):
    sites, new = Followed(tmp_path, dealt(checks(600), 2), **FEW), checks(500, 1)
    first = sites.update()
    sites.restart()
    later = sites.update(*dealt(checks(400, 2), 2))
    assert later.summary.rows.training == 1000 and later.layer.forest.leaves == first.layer.forest.leaves
    assert r2_score(new["y"], later.predict(new)) > 0.8


def test_the_levels_statistics_are_those_of_their_indicators(tap):
    schema, random = tap.model.schema, np.random.default_rng(0)
    (rows,) = parse(open_source(sales(400, products=170)), schema)
    rows = replace(
        rows, weights=random.random(400), levels=np.where(random.random((400, 3)) < 0.1, -1, rows.levels)
    )
    statistics = ColumnStatistics(schema)
    statistics.add(rows[:150])
    statistics.add(rows[150:])
    values = np.ma.masked_invalid(np.hstack([Expansion(possible_inputs(schema))(rows), rows.targets]))
    means = np.ma.average(values, axis=0, weights=rows.weights)
    np.testing.assert_allclose(statistics.means, means, atol=1e-12)
    np.testing.assert_allclose(
        statistics.squares_about(means), rows.weights @ ((values - means) ** 2).filled(0), atol=1e-9
    )
    np.testing.assert_array_equal(
        [statistics.filled, statistics.zeros], [values.count(axis=0), (values == 0).sum(axis=0)]
    )

import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, maximum_flow

from fedelm.errors import InputError, ProtocolError, RunError, SiteLostError
from fedelm.federation.coordinator.doubts import Doubts
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.statistics import agree_on_schema
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import PROTOCOL
from fedelm.federation.protocol.columns import Deviations, SumColumns, SumDeviations
from fedelm.federation.protocol.masking import NEIGHBOURS, Masks, neighbours
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.protocol.replies import Fault, Share
from federations import blobs, curves, dealt, engine_of, settings, table_of
from garbling import Tap

CHANCE = 1e-9
"""Keys are truly random, so a sound test of uniformity fails this often."""


def tapped(tables, masked=True, **options):
    tap = Tap(engine_of(tables))
    return fit(Federation(tap, masked=masked), *settings(**options)), tap


def shares_of(tap, site):
    replies = (wire.decode(replies[site]) for _, replies in tap.exchanges)
    return [b"".join(reply.fields.values()) for reply in replies if isinstance(reply, Share)]


def uniformity(data):
    """The least p-value of a test on each byte of a digit, and on pairs of neighbouring bytes."""
    digits = np.frombuffer(data, np.uint8).reshape(-1, 4)
    samples = [*digits.T, digits[:, 3] // 16 * 16 + np.roll(digits[:, 3], 1) // 16]
    return min(stats.chisquare(np.bincount(sample, minlength=256)).pvalue for sample in samples)


def met(sites):
    masks = [Masks() for _ in range(sites)]
    for mask in masks:
        mask.meet([other.public_key for other in masks])
    return masks


def in_conversation(sites=3):
    engine = engine_of(dealt(blobs(), sites))
    federation = Federation(engine)
    federation.begin()
    return (
        engine,
        federation,
        SumColumns(agree_on_schema(federation, settings()[0], doubts=Doubts(federation)), 0.0),
    )


@pytest.mark.parametrize(
    ("table", "sites", "options"),
    [(blobs(), 2, {}), (blobs(), 3, {"curvature": "gram"}), (curves(), 4, {"loss": "l21", "max_rounds": 20})],
)
def test_a_site_sends_uniform_noise_and_the_model_is_the_unmasked_one(table, sites, options):
    tables = dealt(table, sites, by="y")
    masked, tap = tapped(tables, holdout=0.2, **options)
    plain, plain_tap = tapped(tables, masked=False, holdout=0.2, **options)

    assert uniformity(b"".join(shares_of(tap, 0))) > CHANCE
    assert uniformity(b"".join(shares_of(plain_tap, 0))) < CHANCE
    assert masked.summary.masked and not plain.summary.masked
    assert masked.neurons_kept and masked.weights.tobytes() == plain.weights.tobytes()
    assert masked.intercept.tobytes() == plain.intercept.tobytes()
    assert (masked.encoding, masked.sharpness) == (plain.encoding, plain.sharpness)
    assert (masked.summary.gaps, masked.summary.holdout) == (plain.summary.gaps, plain.summary.holdout)


def test_no_mask_recurs_within_a_reply_a_conversation_or_a_retry():
    engine, federation, request = in_conversation()
    data = wire.encode(request)
    replies = [engine.exchange(data)[0] for _ in range(3)]
    federation.begin()
    replies += [engine.exchange(data)[0] for _ in range(3)]
    # The sums are the same each time and mostly zero bytes, so a mask used twice shows as a repeat.
    words = np.frombuffer(b"".join(b"".join(wire.decode(r).fields.values()) for r in replies), np.uint64)
    assert len(np.unique(words)) == len(words) > 1000


def test_the_stream_runs_on_across_blocks():
    digits = np.zeros(200_000, dtype=np.int64)
    met(2)[0].add_to(digits)
    words = np.abs(digits).astype("<u4").view(np.uint64)
    assert len(np.unique(words)) == len(words)
    assert uniformity(words.tobytes()) > CHANCE


def test_each_conversation_has_new_keys():
    engine = engine_of([blobs()])
    keys = {wire.decode(engine.exchange(wire.encode(Hello(PROTOCOL)))[0]).public_key for _ in range(5)}
    assert len(keys) == 5


@pytest.mark.parametrize("subset", [[0], [0, 1], [1, 2]])
def test_the_replies_of_some_sites_do_not_add_up(subset):
    engine, _, request = in_conversation()
    shares = [wire.decode(reply) for reply in engine.exchange(wire.encode(request))]
    assert wire.total(request, shares).rows[0] == 300
    with pytest.raises(ProtocolError, match="do not add up"):
        wire.total(request, [shares[site] for site in subset])


def share_of(request, sums, masks):
    total = wire.RunningTotal(request)
    total.add_sums(sums)
    return total.share(masks)


def test_masks_do_not_cancel_once_sites_were_asked_different_things():
    """Or the others could be asked for a sum that is known, which would leave one site's exposed."""
    engine, federation, request = in_conversation()
    asked = [request, *[replace(request, holdout=0.999999)] * 2]
    shares = [wire.decode(r.respond(wire.encode(a))) for r, a in zip(engine.responders, asked, strict=True)]
    with pytest.raises(ProtocolError, match="do not add up"):
        wire.total(request, shares)
    with pytest.raises(ProtocolError, match="do not add up"):
        federation.total(request)


def test_after_a_fault_a_site_answers_nothing_until_there_are_new_keys():
    engine, federation, request = in_conversation()
    engine.responders[1].respond(b"garbage")
    with pytest.raises(SiteLostError, match="Site s1"):
        federation.total(request)
    federation.begin()
    assert federation.total(request).rows[0] == 300


@pytest.mark.parametrize("others", [[bytes(32)], [b"short"], [b"\x09" + bytes(31)] * 2])
def test_keys_that_would_give_no_secret_are_refused(others):
    masks = Masks()
    with pytest.raises(ProtocolError):
        masks.meet([masks.public_key, *others])


def test_a_list_without_the_sites_own_key_is_refused():
    with pytest.raises(ProtocolError, match="lacks this site's"):
        Masks().meet([Masks().public_key, Masks().public_key])


@budget(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.floats(-1e70, 1e70), min_size=3, max_size=3), min_size=2, max_size=6))
def test_a_masked_total_is_that_of_python_integers(values):
    masks = met(len(values))
    request = SumDeviations(np.zeros(3))
    shares = [share_of(request, Deviations(np.array(v)), mask) for v, mask in zip(values, masks, strict=True)]
    exact = [
        sum(round(value * 2.0**256) for value in column) / 2**256 for column in zip(*values, strict=True)
    ]
    np.testing.assert_allclose(wire.total(request, shares).squares, exact, rtol=1e-15)


def graph_of(keys):
    return np.array(
        [np.isin(range(len(keys)), [keys.index(k) for k in neighbours(key, keys)]) for key in keys]
    )


@pytest.mark.parametrize("sites", [2, 17, 33, 34, 90])
def test_each_site_has_all_others_or_32_as_neighbours_however_the_keys_are_listed(sites):
    random = np.random.default_rng(sites)
    keys = [random.bytes(32) for _ in range(sites)]
    graph = graph_of(keys)
    assert (graph == graph.T).all() and not graph.diagonal().any()
    assert set(graph.sum(axis=0)) == {min(sites - 1, 32)}
    assert (graph_of(keys[::-1])[::-1, ::-1] == graph).all()


def test_no_31_sites_can_cut_the_others_apart_and_a_sites_32_neighbours_can():
    random = np.random.default_rng(0)
    graph = graph_of([random.bytes(32) for _ in range(70)])
    # Menger: the fewest sites that part two others is the most flow between them, at one unit for each site.
    n, split = len(graph), np.zeros((140, 140), np.int32)
    split[:n, n:], split[n:, :n] = np.eye(n), graph
    flows = [maximum_flow(csr_array(split), n + a, b).flow_value for a, b in np.argwhere(np.triu(~graph, 1))]
    assert min(flows) == NEIGHBOURS == 32
    assert connected_components(graph[np.ix_(~graph[0], ~graph[0])])[0] == 2


def test_one_new_key_draws_the_whole_ring_anew():
    random = np.random.default_rng(0)
    keys = [random.bytes(32) for _ in range(500)]
    assert len(neighbours(keys[0], keys) & neighbours(keys[0], [*keys[:-1], bytes(32)])) < 12


def test_sparse_masks_hide_each_reply_and_cancel_only_in_the_whole():
    masks, request = met(50), SumDeviations(np.zeros(200))
    shares = [share_of(request, Deviations(np.full(200, -k / 4)), mask) for k, mask in enumerate(masks)]
    assert uniformity(shares[0].fields["squares"]) > CHANCE
    assert (wire.total(request, shares).squares == -sum(range(50)) / 4).all()
    with pytest.raises(ProtocolError, match="do not add up"):
        wire.total(request, shares[1:])


def test_tiny_and_huge_columns_keep_their_precision():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    y, sizes = X[:, 0] - X[:, 1], np.array([1e-9, 1e12])
    model, _ = tapped(dealt(table_of(X * sizes, y=y), 3), tol=1e-8)
    usual, _ = tapped(dealt(table_of(X, y=y), 3), tol=1e-8)
    spreads = [item.spread for item in model.encoding.inputs]
    np.testing.assert_allclose(spreads, (X * sizes).std(axis=0), rtol=1e-12)
    np.testing.assert_allclose(model.predict(table_of(X * sizes)), usual.predict(table_of(X)), atol=1e-3)


def test_overflow_is_an_error():
    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.raises(InputError, match="'x1': a value is too large"):
        tapped(dealt(table_of(X * [1, 1e60], y=X[:, 0]), 2))
    with pytest.raises(RunError, match="too large to sum exactly"):
        share_of(SumDeviations(np.zeros(1)), Deviations(np.array([1e80])), Masks())


def test_the_coordinators_memory_does_not_grow_with_the_replies():
    request = SumDeviations(np.zeros(4000))
    reply = wire.encode(share_of(request, Deviations(np.arange(4000.0)), Masks()))
    engine = SimpleNamespace(
        sites=list(map(str, range(200))),
        arrivals=lambda _: ((place, bytes(bytearray(reply))) for place in reversed(range(200))),
    )
    tracemalloc.start()
    try:
        total = Federation(engine).total(request)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (total.squares == 200 * np.arange(4000)).all() and peak < 20 * len(reply)


def test_the_first_sites_fault_is_raised_whichever_arrives_first():
    faults = [(place, wire.encode(Fault("run", f"fault {place}"))) for place in (2, 0, 1)]
    with pytest.raises(RunError, match="Site a: fault 0"):
        Federation(SimpleNamespace(sites="abc", arrivals=lambda _: iter(faults))).begin()

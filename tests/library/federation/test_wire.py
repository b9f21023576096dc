import pickle
import random
import tracemalloc
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from fedelm.errors import FedelmError, ProtocolError
from fedelm.estimators.local_stream import OneTable
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.stream import Stream
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import PROTOCOL
from fedelm.federation.protocol.columns import CountTargets, Describe, SumColumns
from fedelm.federation.protocol.opening import Peers
from fedelm.federation.protocol.replies import Fault, Greeting, Share
from fedelm.federation.protocol.rounds import Prepare, Validate
from fedelm.federation.protocol.streaming import AddRows, Poll
from fedelm.federation.site.responder import Responder
from fedelm.federation.site.stream.following import FollowingSite
from fedelm.formats.codec import seal
from fedelm.layers.hidden import HiddenLayer
from fedelm.optim.rounds import Start
from fedelm.tables.description import Column, Description
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import Feature
from federations import blobs, dealt, engine_of, settings, table_of
from garbling import Tap, garbled

SETTINGS = settings(neurons=8, holdout=0.2, calibrate=False, tol=0.01)


class Training:
    """An unmasked run of two sites, on `tap`. Either end can be taken through it again."""

    def __init__(self):
        self.tap = Tap(self.engine())
        self.coordinate(self.tap)

    def engine(self):
        return engine_of(dealt(blobs(80), 2))

    def coordinate(self, engine):
        fit(Federation(engine, masked=False), *SETTINGS)


class Wide(Training):
    """The same with enough inputs that they are summed by class."""

    def engine(self):
        return engine_of(
            dealt(table_of(np.random.default_rng(0).normal(size=(40, 21)), y=np.arange(40) % 2), 2)
        )


class Update(Training):
    """The same for an update of a stream."""

    def __init__(self):
        self._first = Checkpoint(*SETTINGS)
        self._intakes = [OneTable(open_source(table), None) for table in dealt(blobs(80), 2)]
        Stream(self._following(self._intakes), self._first).update()
        super().__init__()

    def engine(self):
        new = zip(dealt(blobs(40, seed=1), 2), self._intakes, strict=True)
        return self._following([OneTable(open_source(table), old.state) for table, old in new])

    def coordinate(self, engine):
        checkpoint = Checkpoint(*SETTINGS)
        checkpoint.progress = replace(self._first.progress)
        Stream(engine, checkpoint, masked=False).update()

    def _following(self, intakes):
        return InlineEngine([Responder(f"s{j}", FollowingSite(each)) for j, each in enumerate(intakes)])


@pytest.fixture(scope="module", params=[Training, Wide, Update])
def run(request):
    return request.param()


@pytest.fixture(scope="module")
def prepare():
    tap = Training().tap
    return wire.decode(tap.exchanges[tap.first_of_each_kind()[Prepare]][0])


def raw(message):
    """Encoded as by a sender that checks nothing."""
    return seal(wire.name_of(message), message)


def test_every_message_of_a_run_survives_decoding(run):
    for request, replies in run.tap.exchanges:
        for data in (request, *replies):
            assert wire.encode(wire.decode(data)) == data


def test_a_pickle_is_not_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    trap = pickle.dumps(Trap())
    for data in (trap, msgspec.msgpack.encode(("Validate", {"Z": trap}))):
        with pytest.raises(ProtocolError, match="malformed"):
            wire.decode(data)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\x91" * 100_000,
        b"\x92\xa8Validate\x81\xa1Z" + b"\x91" * 100_000 + b"\x00",
        b"\x92\xa5Peers\x81\xa5names\xdd\xff\xff\xff\xff",
        b"\x92\xa5Share\x81\xa6fields\x81\xa1W\xc6\xff\xff\xff\xff",
        msgspec.msgpack.encode(("Sums", {})),
        raw(Validate(np.full((1, 1, 1), np.nan))),
        raw(Start(np.empty((0, 10**6, 10**6)), None, 1.0, 0.0)),
        raw(Start(np.zeros(3), None, 1.0, 0.0)),
        raw(Fault("run", "\x1b[2J")),
        raw(Greeting("a", PROTOCOL, b"short")),
        raw(Peers(("a", "a"), ())),
        raw(Peers(("a", "b", "c"), (bytes(32),))),
    ],
    ids=lambda data: str(len(data)),
)
def test_malformed_messages_are_refused_without_a_large_allocation(data):
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match="malformed"):
            wire.decode(data)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_each_limit_is_stated_in_its_refusal(prepare):
    schema, many = prepare.encoding.schema, tuple(map(str, range(10_001)))
    wide = tuple(Feature(name, "category", many[1:]) for name in "abc")
    inputs = len(prepare.layer.weights)
    over = {
        "1,024": Peers(many, ()),
        "32,768": Fault("run", "x" * 40_000),
        "4,000": Describe(ColumnOptions(target=("y" * 5000,))),
        "1,000": SumColumns(replace(schema, classes=many), 0.0),
        "10,000": Description((Column("a", "category", many),)),
        "20,000: leave the widest out": SumColumns(replace(schema, features=wide), 0.0),
        "256": CountTargets(np.zeros((1, 257))),
        "20,000: use fewer": replace(
            prepare, layer=HiddenLayer(np.zeros((inputs, 20_001)), np.zeros(20_001), "relu")
        ),
    }
    for limit, message in over.items():
        with pytest.raises(ProtocolError, match=f"the limit is {limit}"):
            wire.decode(raw(message))


def test_a_schema_cannot_multiply_a_sites_columns(prepare):
    schema, encoding = prepare.encoding.schema, prepare.encoding
    layer = HiddenLayer(np.zeros((100 * len(encoding.inputs), 1)), np.zeros(1), "relu")
    for message in (
        SumColumns(replace(schema, features=schema.features * 2), 0.0),
        SumColumns(replace(schema, features=(Feature("x0", "time", parts=("year",) * 2),)), 0.0),
        SumColumns(replace(schema, task="multilabel"), 0.0),
        replace(prepare, encoding=replace(encoding, inputs=encoding.inputs * 100), layer=layer),
    ):
        with pytest.raises(ProtocolError, match="malformed"):
            wire.decode(raw(message))


class Replay:
    """The recorded replies, with one of them replaced."""

    def __init__(self, tap, turn, reply):
        self.sites, self._replies = tap.sites, [list(replies) for _, replies in tap.exchanges]
        self._replies[turn][0] = reply

    def arrivals(self, request):
        if not self._replies:
            raise ProtocolError("The recording is over.")
        return enumerate(self._replies.pop(0))


def test_the_coordinator_meets_any_garbled_reply_with_an_error_of_its_own(run):
    chance, refused, tap = random.Random(0), 0, run.tap
    for turn in list(tap.first_of_each_kind().values()) * 20:
        true = tap.exchanges[turn][1][0]
        reply = garbled(true, chance)
        try:
            if not poisons(true, reply):
                run.coordinate(Replay(tap, turn, reply))
        except FedelmError:
            refused += 1
    assert refused > 12 * len(tap.first_of_each_kind())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", [Poll, AddRows])
def test_a_site_meets_any_garbled_request_of_a_stream_with_an_error_of_its_own(kind):
    update, chance, faults = Update(), random.Random(0), []
    turn = update.tap.first_of_each_kind()[kind]
    *opening, request = (request for request, _ in update.tap.exchanges[: turn + 1])
    for _ in range(150):
        site = update.engine().responders[0]
        for earlier in opening:
            site.respond(earlier)
        if isinstance(reply := wire.decode(site.respond(garbled(request, chance))), Fault):
            faults.append(reply)
    assert len(faults) > 90 and [fault for fault in faults if fault.kind == "run"] == []


def poisons(true, false):
    """Whether it is a well-formed share with other numbers, which no check can tell from the truth."""
    try:
        true, false = wire.decode(true), wire.decode(false)
    except ProtocolError:
        return False
    sizes = [{k: len(v) for k, v in getattr(reply, "fields", {}).items()} for reply in (true, false)]
    return isinstance(false, Share) and sizes[0] == sizes[1]

import logging
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from fedelm.errors import InputError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import PROTOCOL
from fedelm.federation.protocol.columns import Describe
from fedelm.federation.protocol.opening import Hello, Peers
from fedelm.federation.protocol.replies import Done, Fault
from fedelm.federation.protocol.rounds import Prepare, Validate
from fedelm.federation.site.responder import Gate, Responder
from fedelm.federation.site.site import Site
from fedelm.layers.hidden import HiddenLayer
from fedelm.tables.readers.sources import open_source
from federations import blobs, curves, dealt, engine_of, settings
from garbling import Tap, garbled

HELLO = Hello(PROTOCOL)


def ask(responder, *requests):
    return [wire.decode(responder.respond(wire.encode(request))) for request in requests][-1]


def recorded(table, **options):
    """An unmasked run, which one of its sites can be taken through again."""
    tap = Tap(engine_of(dealt(table, 2)))
    fit(Federation(tap, masked=False), *settings(neurons=8, holdout=0.2, tol=0.01, **options))
    return tap, tap.engine.responders[0]


def opening(tap, turn):
    """The requests before a turn, less the rounds that repeat."""
    firsts = {*tap.first_of_each_kind().values(), 3}
    return [request for at, (request, _) in enumerate(tap.exchanges[:turn]) if at in firsts]


@pytest.mark.parametrize(
    ("requests", "kind", "cause"),
    [
        ([Hello(PROTOCOL + 1)], "protocol", "install the same fedelm"),
        ([Peers(("s0",), ())], "restarted", "restarted"),
        ([HELLO, Describe(settings()[0])], "protocol", "announced once"),
        ([HELLO, Peers(("s0",), ()), Peers(("s0",), ())], "protocol", "announced once"),
        ([HELLO, Peers(("a", "b"), ())], "protocol", "lacks this site"),
        ([HELLO, Peers(("s0",), ()), Validate(np.zeros((2, 1, 1)))], "protocol", "came before"),
        ([Done()], "protocol", "only requests"),
    ],
)
def test_a_request_out_of_order_gets_a_fault(requests, kind, cause):
    fault = ask(engine_of([blobs()]).responders[0], *requests)
    assert fault.kind == kind and cause in fault.message


def test_delivery_ends_the_conversation():
    tap, responder = recorded(blobs(80))
    assert wire.decode(responder.respond(tap.exchanges[-2][0])).kind == "restarted"


def test_another_librarys_error_stays_at_the_site(caplog):
    class Failing(Site):
        def answer(self, request):
            raise KeyError("Jane Doe")

    responder = Responder("a", Failing(open_source(blobs())))
    with caplog.at_level(logging.ERROR, "fedelm.site"):
        fault = ask(responder, HELLO, Peers(("a",), ()), Describe(settings()[0]))
    assert "KeyError" in fault.message and "Jane" not in fault.message
    assert "Jane Doe" in caplog.text


def test_a_reply_that_cannot_be_recorded_does_not_leave():
    class Full(Gate):
        def record(self, exchange):
            raise InputError("The disk\nis full." + "!" * 10_000)

    fault = ask(Responder("a", Site(open_source(blobs())), Full()), HELLO)
    assert fault.message.startswith("The disk is full.")


def test_a_reply_too_large_to_send_is_refused_before_the_rows_are_read():
    tap, responder = recorded(blobs(80))
    turn = tap.first_of_each_kind()[Prepare]
    prepare = wire.decode(tap.exchanges[turn][0])
    layer = HiddenLayer(np.zeros((len(prepare.layer.weights), 8000)), np.zeros(8000), "relu")
    for request in opening(tap, turn):
        responder.respond(request)
    fault = ask(responder, replace(prepare, layer=layer, reveal="gram"))
    assert "the limit is" in fault.message and "--neurons" in fault.message


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("table", "options"), [(blobs(80), {}), (curves(80), {"loss": "l21"})])
def test_garbled_requests_get_a_reply_and_the_site_goes_on_serving(table, options):
    tap, responder = recorded(table, **options)
    chance, turns, faults = random.Random(0), list(tap.first_of_each_kind().values()), 0
    for _ in range(120):
        turn = chance.choice(turns)
        for request in opening(tap, turn):
            responder.respond(request)
        request = garbled(tap.exchanges[turn][0], chance)
        tracemalloc.start()
        reply = responder.respond(request)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**22 + 50 * len(request)
        faults += isinstance(wire.decode(reply), Fault)
    assert faults > 75
    again = [responder.respond(request) for request, _ in tap.exchanges]
    assert again[1:] == [replies[0] for _, replies in tap.exchanges[1:]]

import random

import numpy as np
import pytest
from pyarrow import flight

from commands import PATIENCE, until
from fedelm.errors import InputError, PolicyError, ProtocolError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import PROTOCOL
from fedelm.federation.protocol.limits import MAX_MESSAGE_BYTES
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.protocol.rounds import Validate
from fedelm_sites.engines.flight import calls, coordinator, roster
from fedelm_sites.engines.flight.calls import PART_BYTES, Part, Ticket
from fedelm_sites.engines.flight.link import LinkError
from fedelm_sites.engines.lazy_host import LazyHost
from fedelm_sites.hosting.policy import Policy
from federations import blobs, dealt, engine_of, settings
from garbling import Tap, garbled
from hosted import Heard

TICKET, PROCESS = Ticket(bytes(16), 1), bytes(16)
POLL = calls.Poll(None, 0)
MALFORMED = calls.encode(calls.Refusal("malformed"))


def serve_all(loop, tables, rules=None):
    return [loop.site(loop.enrol(f"s{j:02}"), table, rules=rules) for j, table in enumerate(tables)]


def test_a_dozen_sites_reach_the_model_that_they_reach_in_one_process(loop):
    """Many more threads would starve one another of the interpreter. The benchmark runs 100 processes."""
    tables, options = dealt(blobs(240), 12), settings(neurons=5, calibrate=False, tol=0.1)
    sites = serve_all(loop, tables)
    with loop.coordinator(12) as connection:
        model = fit(Federation(connection), *options)
    assert [site.result(PATIENCE) for site in sites] == [None] * 12
    assert model.summary.masked and model.summary.converged
    np.testing.assert_array_equal(
        model.weights, fit(Federation(engine_of(tables), masked=False), *options).weights
    )


def test_large_requests_and_replies_travel_in_parts(loop):
    tables, options = dealt(blobs(90), 3), settings(neurons=520, calibrate=False, curvature="gram", tol=0.1)
    serve_all(loop, tables, "allow_gram = true")
    with loop.coordinator(3) as connection:
        model = fit(Federation(tap := Tap(connection)), *options)
        fault = Tap(connection).exchange(wire.encode(Validate(np.zeros((PART_BYTES, 1, 1)))))[0]
    assert wire.decode(fault).kind == "restarted"
    assert max(len(replies[0]) for _, replies in tap.exchanges) > 2 * PART_BYTES
    np.testing.assert_array_equal(model.weights, fit(Federation(engine_of(tables)), *options).weights)


def test_large_replies_wait_their_turn_and_are_dropped_once_taken(loop, monkeypatch):
    size, turn = 10 * calls.FIRST_PART_BYTES, iter(range(6))
    monkeypatch.setattr(LazyHost, "respond", lambda host, request: random.Random(next(turn)).randbytes(size))
    monkeypatch.setattr(roster, "HELD_BYTES", 2 * size)
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.02)
    answers, take = [], roster.FlightRoster._take
    monkeypatch.setattr(roster.FlightRoster, "_take", lambda *given: answers.append(a := take(*given)) or a)
    serve_all(loop, dealt(blobs(), 6))
    replies, held = {}, []
    with loop.coordinator(6) as connection:
        for place, reply in connection.arrivals(b"request"):
            until(lambda: calls.Later() in answers)
            replies[place] = reply
            held.append(sum(seat.reply is not None for seat in connection._seats.values()))
    assert max(held) == 2 and sorted(replies) == list(range(6))
    assert set(replies.values()) == {random.Random(seed).randbytes(size) for seed in range(6)}


def test_two_sites_are_too_few_by_default(loop):
    sites = [loop.site(loop.enrol(name), defaults=Policy()) for name in "ab"]
    with pytest.raises(PolicyError, match="`min_sites` asks for 3"), loop.coordinator(2) as connection:
        fit(Federation(connection), *settings())
    assert not any(site.done() for site in sites)


@pytest.mark.parametrize("delivered", [True, False])
def test_a_site_that_misses_the_end_leaves_only_if_it_has_the_model(loop, monkeypatch, delivered):
    monkeypatch.setattr(roster.FlightRoster, "dismiss", lambda roster, complete: None)
    monkeypatch.setattr("fedelm_sites.engines.flight.site.SILENCE_SECONDS", 0)
    heard = Heard()
    site = loop.site(loop.enrol("a"), observer=heard, rules="min_sites = 1\nrequire_masking = false")
    with loop.coordinator(1) as connection:
        fit(Federation(connection), *settings(neurons=5, calibrate=False, tol=0.1))
        if not delivered:
            Tap(connection).exchange(wire.encode(Hello(PROTOCOL)))
    if delivered:
        assert site.result(PATIENCE) is None and "has the run's model" in heard.text
    else:
        until(lambda: "stop it if the run is over" in heard.text, lambda: heard.text)
        assert not site.done()


def test_a_part_may_come_twice_but_not_out_of_turn():
    message = random.Random(0).randbytes(2 * PART_BYTES + 5)
    parts = [Part.of(TICKET, message, index * PART_BYTES) for index in range(3)]
    assembly = calls.Assembly(parts[0])
    for wrong in (parts[1], Part(TICKET, len(message), 0, b""), Part.of(Ticket(bytes(16), 2), message, 0)):
        with pytest.raises(ValueError, match="does not continue"):
            assembly.add(wrong)
    parts += [Part.of(TICKET, message, offset, calls.LEAST_PART_BYTES) for offset in (0, PART_BYTES - 9)]
    for index in (3, 0, 0, 3, 4, 1, 0, 2, 2):
        assembly.add(parts[index])
    assert assembly.whole and assembly.data == message


def test_the_coordinator_refuses_garbled_and_oversized_calls_and_goes_on(loop):
    chance, link = random.Random(0), loop.link(loop.enrol("rogue"))
    serve_all(loop, dealt(blobs(), 3))
    bodies = [calls.Poll(None, 0, arriving=TICKET), Part.of(TICKET, b"reply", 0)]
    with loop.coordinator(3) as connection:
        for body in (Part(TICKET, MAX_MESSAGE_BYTES + 1, 0, b""), Part(TICKET, 2**24, 0, bytes(2**24))):
            assert link.send(calls.ACTION, calls.encode(calls.Call(PROCESS, body))) == MALFORMED
        sent = [garbled(calls.encode(calls.Call(PROCESS, chance.choice(bodies))), chance) for _ in range(200)]
        answers = [link.send(calls.ACTION, data) for data in sent]
        assert set(answers) == {MALFORMED, calls.encode(calls.Nothing(seated=False))}
        assert calls.decode_answer(link.send("fedelm/0", b"")) == calls.Refusal("version")
        assert fit(Federation(connection), *settings(calibrate=False, tol=0.01)).summary.converged
    assert loop.heard.text.count("Refused site rogue: it made a malformed or oversized call") == 1


def test_a_reply_is_taken_only_for_the_request_under_way_and_within_the_limit(loop):
    link = loop.link(loop.enrol("a"))

    def next_ticket(taken):
        def poll():
            try:
                return getattr(link.call(calls.Poll(taken, 0)), "ticket", None)
            except LinkError:
                return None

        return until(poll)

    def site():
        first = next_ticket(None)
        with pytest.raises(InputError, match="malformed"):
            link.call(Part(first, MAX_MESSAGE_BYTES + 1, 0, b""))
        second = next_ticket(first)
        link.call(Part.of(first, b"stale", 0))
        link.call(Part.of(second, b"fresh", 0))
        until(lambda: isinstance(link.call(calls.Poll(second, 0)), calls.End))

    serving = loop.threads.submit(site)
    with loop.coordinator(1) as connection:
        with pytest.raises(ProtocolError, match="Site a sent a malformed or oversized reply"):
            Tap(connection).exchange(b"first")
        assert Tap(connection).exchange(b"second") == [b"fresh"]
    serving.result(PATIENCE)


class Script:
    """Stands in for the coordinator's handler: it gives each poll the next answer, and keeps the replies."""

    def __init__(self, authority, answers):
        self.authority, self.answers, self.replies = authority, list(answers), {}

    def take(self, identity, action, data, hung_up):
        body = calls.decode_call(data).body
        if isinstance(body, Part):
            self.replies[body.ticket] = wire.decode(body.data)
        if isinstance(body, calls.Poll) and self.answers:
            return self.answers.pop(0)
        return calls.encode(calls.Nothing(seated=True))


def test_a_site_refuses_garbled_and_oversized_answers_and_goes_on(loop, monkeypatch):
    monkeypatch.setattr("fedelm_sites.engines.flight.site.PULSE_SECONDS", 0.001)
    chance, hello, last = random.Random(0), wire.encode(Hello(PROTOCOL)), Ticket(b"z" * 16, 1)
    sound = calls.encode(Part.of(TICKET, hello, 0))
    oversized = [Part(TICKET, MAX_MESSAGE_BYTES + 1, 0, b""), Part(TICKET, 2**24, 0, bytes(2**24))]
    endless = Part(TICKET, MAX_MESSAGE_BYTES, 0, bytes(PART_BYTES))
    answers = [*map(calls.encode, [*oversized, endless]), *(garbled(sound, chance) for _ in range(200))]
    script, heard = Script(loop.authority, [*answers, calls.encode(Part.of(last, hello, 0))]), Heard()
    with coordinator.Server(loop.address, script):
        site = loop.site(loop.enrol("a"), observer=heard)
        until(lambda: last in script.replies or site.done())
        assert script.replies[last].name == "a"
        script.answers.append(calls.encode(calls.End(complete=True)))
        site.result(PATIENCE)
    assert "sent a malformed or oversized answer" in heard.text


def test_a_server_without_tls_is_named(loop):
    with (
        flight.FlightServerBase(f"grpc://{loop.address}"),
        pytest.raises(InputError, match="does not speak TLS"),
    ):
        loop.link(loop.enrol("a")).call(POLL)

import random
import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from commands import PATIENCE, SILENCE
from fedelm_sites.engines import SILENCE_SECONDS
from fedelm_sites.engines.flight.calls import FIRST_PART_BYTES, PART_BYTES
from fedelm_sites.engines.flight.link import Link, Pace
from fedelm_sites.engines.flight.site import Caller
from fedelm_sites.engines.lazy_host import LazyHost
from federations import blobs
from hosted import Heard, config_of


class Jam(ExitStack):
    """A relay, where the first connection to carry so many bytes one way comes to a standstill."""

    def __init__(self, address, after, upwards):
        super().__init__()
        self._target, self._after, self._upwards = ("127.0.0.1", int(address.split(":")[1])), after, upwards
        self._server = self._kept(socket.create_server(("127.0.0.1", 0)))
        self.address, self.jammed = f"127.0.0.1:{self._server.getsockname()[1]}", False
        self.carried = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _kept(self, end):
        self.enter_context(end)
        self.push(suppress(OSError))
        self.callback(end.shutdown, socket.SHUT_RDWR)
        return end

    def _accept(self):
        with suppress(OSError):
            while True:
                site = self._kept(self._server.accept()[0])
                try:
                    coordinator = self._kept(socket.create_connection(self._target))
                except ConnectionRefusedError:
                    site.shutdown(socket.SHUT_RDWR)
                    continue
                for ends in (site, coordinator, self._upwards), (coordinator, site, not self._upwards):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink, watched):
        carried = 0
        with suppress(OSError):
            while data := source.recv(2**14):
                carried += len(data) * watched
                self.carried += len(data) * watched
                if carried > self._after and not self.jammed:
                    self.jammed = True
                    return
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def test_sites_whose_parts_are_held_up_keep_their_places_and_go_on_from_there(loop, monkeypatch):
    """One site's reply and another's request stand still for longer than a site may be silent."""
    monkeypatch.setattr(LazyHost, "respond", lambda host, request: request[::-1])
    for module in "silence", "flight.link":
        monkeypatch.setattr(f"fedelm_sites.engines.{module}.SILENCE_SECONDS", SILENCE)
    message, jams, sites = random.Random(0).randbytes(6 * PART_BYTES), [], []
    for name, upwards in ("up", True), ("down", False):
        jams.append(loop.enter_context(Jam(loop.address, 4 * PART_BYTES, upwards)))
        link = Link(jams[-1].address, loop.enrol(name))
        caller = Caller(config_of(loop.folder, name, blobs()), link, Heard(), once=True)
        loop.callback(caller.stop)
        sites.append(loop.threads.submit(caller.run))
    with loop.coordinator(2) as connection:
        assert dict(connection.arrivals(message)) == dict.fromkeys(range(2), message[::-1])
    assert [site.result(PATIENCE) for site in sites] == [None] * 2
    assert all(jam.jammed and jam.carried < len(message) + 2 * PART_BYTES for jam in jams)


@pytest.mark.parametrize("bits_per_second", [8e3, 256e3 / 3, 1e6, 1e9])
@pytest.mark.parametrize("before", [FIRST_PART_BYTES, PART_BYTES])
def test_parts_settle_at_a_size_that_arrives_in_time_and_fills_the_link(bits_per_second, before):
    pace, round_trip, seconds = Pace(), 0.3, []
    pace.size = before
    for _ in range(20):
        seconds.append(round_trip + 8 * pace.size / bits_per_second)
        if seconds[-1] > SILENCE_SECONDS:
            pace.timed_out()
        else:
            pace.carried(pace.size, seconds[-1])
    assert max(seconds[1:]) < SILENCE_SECONDS
    assert pace.size == PART_BYTES or seconds[-1] > 5 * round_trip


def test_a_short_message_says_nothing_of_the_links_speed():
    pace = Pace()
    pace.carried(100, 0.01)
    assert pace.size == FIRST_PART_BYTES

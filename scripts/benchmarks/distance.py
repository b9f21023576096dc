"""The hospitals' default run over Flight, on loopback and through a relay that delays every byte."""

import asyncio
import multiprocessing
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import fedelm_sites
from benchmarks.federated import HOSPITALS
from fedelm import Model
from fedelm.events import Event, Notice

ROUND_TRIP = 0.1
_SPAWN = multiprocessing.get_context("spawn")


def latency(data: Path, scratch: Path) -> Iterator[str]:
    paths = sorted(data.glob("heart-disease/*.csv"))
    (near, _), (far, model) = (_run(paths, Path(tempfile.mkdtemp(dir=scratch)), s) for s in (0, ROUND_TRIP))
    exchanges = model.summary.rounds
    yield (
        f"{exchanges} exchanges take {near:.1f} s on loopback and {far:.1f} s at {1000 * ROUND_TRIP:.0f} ms: "
        f"{far - near:.1f} s more, or {(far - near) / exchanges / ROUND_TRIP:.2f} round trips each"
    )


def traffic(data: Path, scratch: Path) -> Iterator[str]:
    paths = sorted(data.glob("heart-disease/*.csv"))
    for loss in None, "l21":
        summary = fedelm_sites.train(paths, engine="inline", loss=loss, **HOSPITALS).summary
        sent = summary.bytes_per_site / 1e6
        yield f"{summary.options.loss}: each site sends {sent:.1f} MB in {summary.rounds} exchanges"


def _run(paths: list[Path], folder: Path, round_trip: float) -> tuple[float, Model]:
    """The time runs from the last site's arrival."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    door = socket.create_server(("127.0.0.1", 0))
    relay = _SPAWN.Process(target=delay, args=(door, port, round_trip / 2), daemon=True)
    relay.start()
    address = f"127.0.0.1:{door.getsockname()[1] if round_trip else port}"
    door.close()
    authority, sites, arrivals = fedelm_sites.Authority(folder / "authority", create=True), [], []
    for path in paths:
        authority.enrol(path.stem, enrolment := folder / f"{path.stem}.enrolment")
        own = {"address": address, "enrolment": enrolment, "engine": "flight"}
        own |= {"models": folder / path.stem, "state": folder / path.stem}
        sites.append(_SPAWN.Process(target=fedelm_sites.serve, args=(path,), kwargs=own, daemon=True))
        sites[-1].start()

    def note(event: Event) -> None:
        if isinstance(event, Notice) and "has arrived" in event.text:
            arrivals.append(time.perf_counter())

    where: dict[str, Any] = {"address": f"127.0.0.1:{port}", "authority": folder / "authority"}
    try:
        model = fedelm_sites.train(engine="flight", sites=len(paths), observer=note, **where, **HOSPITALS)
        return time.perf_counter() - arrivals[-1], model
    finally:
        for process in *sites, relay:
            process.kill()
            process.join()


def delay(door: socket.socket, port: int, seconds: float) -> None:
    """Relay to this port of loopback, and hold every byte for so long. The bandwidth is not limited."""

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            while data := await source.read(2**20):
                loop.call_later(seconds, sink.write, data)
        loop.call_later(seconds, sink.close)

    async def join(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        # asyncio sets this only on sockets that it made.
        sink.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            far_source, far_sink = await asyncio.open_connection("127.0.0.1", port)
        except ConnectionError:
            sink.close()
            return
        await asyncio.gather(carry(source, far_sink), carry(far_source, sink))

    async def serve() -> None:
        await (await asyncio.start_server(join, sock=door)).serve_forever()

    asyncio.run(serve())

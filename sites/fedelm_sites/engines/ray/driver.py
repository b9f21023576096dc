"""The process that holds the Ray client. It answers an order with a result or an error, after any events."""

import os
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedelm.errors import FedelmError, SiteLostError
from fedelm.events import Stage
from fedelm_sites.engines import PULSE_SECONDS
from fedelm_sites.engines.ray import node
from fedelm_sites.engines.ray.actor import aside, spawn
from fedelm_sites.engines.ray.members import Members


def main(channel: "Connection[Any, Any]") -> None:
    members, kept = Members(channel.send), []

    def serve(name: str, site: Path) -> bool:
        """Keep a site's actor until this node drops out of the cluster, and say whether it came up."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        # The actor's name is never reused, since a dead one's lingers. It may go on scoring after this call.
        kept.append(
            spawn(site, name=f"site/{time.time_ns()}-{uuid.uuid4().hex}/{name}", scheduling_strategy=here)
        )
        first, up = aside(kept[-1].pulse), False
        with suppress(ray.exceptions.RayError):
            while node.is_member():
                if not up and ray.wait([first], timeout=0)[0]:
                    ray.get(first)
                    channel.send(Stage(f"Serving as {name}"))
                    up = True
                time.sleep(PULSE_SECONDS)
        return up

    orders: list[Callable[..., object]] = [serve, node.is_member, node.outlast_membership]
    orders += [members.embed, members.watch, members.alive, members.exchange, members.finish]
    try:
        node.start(*channel.recv())
        while True:
            channel.poll(PULSE_SECONDS / 2)
            members.listen()
            if channel.poll():
                name, *arguments = channel.recv()
                try:
                    channel.send(next(order for order in orders if order.__name__ == name)(*arguments))
                except SiteLostError as loss:
                    channel.send(loss)
    except FedelmError as error:
        channel.send(error)
        channel.poll(None)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        main(Connection(int(sys.argv[1])))
    # Ray's own exit handlers may wait for a head that has gone.
    os._exit(0)

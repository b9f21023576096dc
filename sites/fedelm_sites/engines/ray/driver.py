"""The process that holds the Ray client, and carries out its caller's `orders`."""

import math
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedelm.errors import FedelmError, RunError, SiteLostError, require
from fedelm.events import Notice, Observer
from fedelm_sites.engines import PULSE_SECONDS, SILENCE_SECONDS
from fedelm_sites.engines.ray import directory, node
from fedelm_sites.engines.ray.actor import aside, spawn
from fedelm_sites.engines.ray.orders import (
    SITE_LABEL,
    AwaitSites,
    Embed,
    Finish,
    PlaceOnNodes,
    Present,
    Rejoin,
    Seat,
    Serve,
    Stand,
)
from fedelm_sites.engines.ray.roster import Member, Roster
from fedelm_sites.engines.reporter import Reporter

START_SECONDS = 100.0


def main(channel: "Connection[Any, Any]") -> None:
    try:
        node.start(channel.recv())
        role = channel.recv()
        if isinstance(role, Serve):
            _serve(role, channel)
        elif isinstance(role, Stand):
            channel.send(None)
            node.outlast_membership()
            channel.send(None)
        else:
            _coordinate(role, channel)
    except FedelmError as error:
        channel.send(error)
        channel.poll(None)


def _serve(role: Serve, channel: "Connection[Any, Any]") -> None:
    """Say True once the actor is up, and False once the node has dropped out of the cluster."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # An actor's arguments go through the head, and a site's query and password are its own.
    (config := Path.home() / "site.pickle").write_bytes(role.config)
    actor = spawn({role.name: config}, name=directory.listing(role.name), scheduling_strategy=here)
    first, up = aside(actor.pulse), False
    while node.is_member() and not channel.poll(PULSE_SECONDS):
        if not up and ray.wait([first], timeout=0)[0]:
            try:
                ray.get(first)
            except ray.exceptions.RayError:
                break
            channel.send(up := True)
    channel.send(False)
    channel.poll(None)


def _coordinate(role: Embed | AwaitSites | PlaceOnNodes, channel: "Connection[Any, Any]") -> None:
    roster = Roster(channel.send)
    if isinstance(role, Embed):
        claim = None
        _embed(role, roster)
    else:
        claim = directory.claim_cluster()
        _gather(role, roster, channel.send)
    names = [member.name for member in roster.seated]
    channel.send([site for member in roster.seated for site in member.sites])
    while True:
        while not channel.poll(PULSE_SECONDS / 2):
            roster.listen()
        match channel.recv():
            case Rejoin(seconds):
                roster.restart_silent()
                channel.send(roster.wait_for(partial(_all_of, names), max(seconds, 4 * PULSE_SECONDS)))
            case Present():
                roster.listen()
                wanted = () if isinstance(role, Embed) else role.names
                channel.send([name for name in roster.present(0) if not wanted or name in wanted])
            case Seat(chosen):
                known = {member.name: member for member in roster.seated} | roster.present(0)
                names = [name for name in chosen if name in known]
                roster.seated = [known[name] for name in names]
                channel.send(names)
            case Finish(complete):
                calls = [member.actor.finish.remote(complete) for member in roster.seated]
                ray.wait(calls, num_returns=len(calls), timeout=SILENCE_SECONDS)
                del claim
                channel.send(None)
            case request:
                try:
                    channel.send(roster.exchange(request))
                except SiteLostError as loss:
                    channel.send(loss)


def _embed(role: Embed, roster: Roster) -> None:
    names = []
    for configs in role.actors:
        name, *others = configs
        roster.newcomers.put(Member(name, spawn(configs), placed=True, others=others))
        names.append(name)
    if not roster.wait_for(partial(_all_of, names), START_SECONDS):
        raise RunError("Ray could not start the sites' processes: free some memory, or use --engine inline.")


def _gather(role: AwaitSites | PlaceOnNodes, roster: Roster, observer: Observer) -> None:
    count, reporter = role.count or 0, Reporter(observer)
    if isinstance(role, PlaceOnNodes):
        labelled = len(directory.labelled_names())
        count = count or labelled
        require(count, f"No node is a site: start each with `ray start --labels={SITE_LABEL}=NAME`.")
        require(
            role.names or labelled <= count,
            f"{labelled} nodes are labelled as sites: give --sites {labelled}.",
        )
        directory.watch(partial(directory.labelled_sites, role), roster, placed=True)
    else:
        directory.watch(directory.served_sites, roster, placed=False)

    deadline = time.monotonic() + role.wait

    def enough(present: dict[str, Member]) -> Sequence[Member]:
        present = {name: member for name, member in present.items() if name in (role.names or present)}
        reporter.present(present.keys(), count)
        if len(present) < (role.least if role.least and time.monotonic() >= deadline else count):
            return []
        names = sorted(sorted(present, key=lambda name: present[name].arrived)[:count])
        for name in () if role.least else sorted(present.keys() - names):
            observer(Notice(f"Site {name} takes no part: raise --sites to include it.", warning=True))
        return _all_of(names, present)

    roster.wait_for(enough, math.inf)


def _all_of(names: Sequence[str], present: dict[str, Member]) -> Sequence[Member]:
    return [present[name] for name in names] if present.keys() >= set(names) else []


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        main(Connection(int(sys.argv[1])))
    # Ray's own exit handlers may wait for a head that has gone.
    os._exit(0)

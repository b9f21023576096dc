"""How a coordinator finds its sites on a cluster."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from fedelm.errors import InputError, require
from fedelm_sites.engines import PULSE_SECONDS
from fedelm_sites.engines.ray import node
from fedelm_sites.engines.ray.actor import spawn
from fedelm_sites.engines.ray.orders import SITE_LABEL, PlaceOnNodes
from fedelm_sites.engines.ray.roster import Member, Roster

CLAIM_SECONDS = 20.0
"""A head takes about 15 s to notice that an earlier coordinator's host has died."""

Offers = Iterator[tuple[str, str, Callable[[], Any]]]
"""For each site on offer: a key, its name, and a way to get its actor."""


def listing(name: str) -> str:
    """A served actor's name on the cluster. It is never reused, since a dead actor's name lingers."""
    return f"site/{time.time_ns()}-{uuid.uuid4().hex}/{name}"


def served_sites() -> Offers:
    for key in sorted(ray.util.list_named_actors()):
        if key.startswith("site/"):
            yield key, key.split("/", 2)[2], partial(ray.get_actor, key)


def labelled_names() -> list[str]:
    names = sorted(n["Labels"][SITE_LABEL] for n in ray.nodes() if n["Alive"] and SITE_LABEL in n["Labels"])
    for name in names:
        require(names.count(name) == 1, f"Two nodes have the label {SITE_LABEL}={name}: relabel one.")
    return names


def labelled_sites(role: PlaceOnNodes) -> Offers:
    for name in labelled_names():
        yield name, name, partial(spawn, {name: role}, label_selector={SITE_LABEL: name})


def watch(offers: Callable[[], Offers], roster: Roster, *, placed: bool) -> None:
    """On threads, since a call to the head may block."""

    def mind_head() -> None:
        node.outlast_membership()
        roster.head_lost = True

    def scan() -> None:
        seen = set()
        while True:
            with suppress(ValueError, ray.exceptions.RayError):
                for key, name, actor in offers():
                    if key not in seen:
                        roster.newcomers.put(Member(name, actor(), placed))
                        seen.add(key)
            time.sleep(PULSE_SECONDS)

    for work in scan, mind_head:
        threading.Thread(target=work, daemon=True).start()


def claim_cluster() -> Any:
    """Sites hold one run's state at a time. The claim is a named actor that no node can run."""
    claim = ray.remote(num_cpus=0)(type("Claim", (), {}))
    deadline = time.monotonic() + CLAIM_SECONDS
    while time.monotonic() < deadline:
        with suppress(ValueError):
            return claim.options(name="coordinator", label_selector={"fedelm/claim": "none"}).remote()
        time.sleep(PULSE_SECONDS)
    raise InputError("Another coordinator is using this address: let it finish, or choose another port.")

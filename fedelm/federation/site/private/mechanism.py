"""The one way in which rows become a private reply: bound each row, add up in integers, and add noise."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import FedelmError, InputError
from fedelm.federation.protocol.private import requests as p
from fedelm.federation.protocol.private.accounting import deviation, gaussian
from fedelm.federation.protocol.replies import Assent
from fedelm.federation.site.private.contributions import contributions, fits
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.spool import Spool
from fedelm.tables.private.reading import PrivateReader
from fedelm.tables.schema import Rows, Schema, in_blocks

Integers: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]

SENSITIVITY = 2**24
"""The most that one row or group moves the integer sums, in Euclidean length. It stands for a length of 1."""
_INSIDE = 1 - 2.0**-24
"""Keeps a vector within its bound despite the rounding of its length."""
_BLOCK_ENTRIES = 2**18
UNREADABLE = "Its data cannot be read as a table. The site's own log has the detail."


@dataclass(frozen=True)
class Proposed:
    terms: p.Propose
    spool: Spool


@answers(p.Propose)
def _propose(request: p.Propose, site: Site) -> Assent:
    """The rows are read here, once, and their number is told to no one."""
    gaussian(1.0)  # A site that lacks the sampler says so before the others pay.
    with _discreetly():
        source = site.source
    reader = PrivateReader(source, request.schema, request.unit)
    with _discreetly():
        spool = Spool(request.schema, (block for rows in reader for block in in_blocks(rows)))
    site.keep(Proposed(request, spool))
    site.facts.rows = reader.rows
    site.warn(*map(str, source.doubts()), *source.notes(), *reader.doubts())
    return Assent()


@contextmanager
def _discreetly() -> Iterator[None]:
    """A reader's message may give a line, or a name that is really a cell."""
    try:
        yield
    except Exception as error:
        cause = f"{error.message} {error.detail}" if isinstance(error, FedelmError) else repr(error)
        raise InputError(UNREADABLE, cause.strip()) from None


@answers(p.NoisyCounts, p.NoisyGradient, p.NoisyCalibration, p.NoisyScores)
def _answer(request: p.Noisy, site: Site) -> p.NoisySums:
    proposal, spool = site[Proposed].terms, site[Proposed].spool
    check(fits(request, proposal.schema))
    exact = bounded_sums(request, proposal.schema, weighted(spool) if proposal.unit else spool.blocks())
    noisy = gaussian(SENSITIVITY * deviation(request.rho, proposal.honest))(exact.tolist())
    return p.NoisySums(np.reshape(np.array(noisy, float) / SENSITIVITY, request.shape))


def weighted(spool: Spool) -> Iterator[Rows]:
    """The rows of a group share one row's weight."""
    groups = (rows.draw.astype(np.intp) for rows in spool.blocks())
    sizes = np.bincount(np.concatenate([np.zeros(0, np.intp), *groups]))
    return (replace(rows, weights=1 / sizes[rows.draw.astype(np.intp)]) for rows in spool.blocks())


def bounded_sums(request: p.Noisy, schema: Schema, blocks: Iterable[Rows]) -> Integers:
    """The sums before noise. Each row is rounded towards zero on its own, so rounding lengthens nothing."""
    sums = np.zeros(request.shape, np.int64).ravel()
    step = 1 + _BLOCK_ENTRIES // ((1 + len(schema.features)) * (1 + schema.outputs))
    with np.errstate(all="ignore"):
        for rows in (
            block[at : at + step]
            for block in chain([_nobody(schema)], blocks)
            for at in range(0, len(block), step)
        ):
            places, values = contributions(request, schema, rows)
            values = np.ascontiguousarray(np.where(np.abs(values) < 1e100, values, 0))
            lengths: Array = np.sqrt(np.square(values).sum(axis=1))
            values *= (_INSIDE * SENSITIVITY * rows.weights / np.maximum(lengths, 1))[:, None]
            np.add.at(sums, places.ravel(), values.astype(np.int64).ravel())
    return sums


def _nobody(schema: Schema) -> Rows:
    """A row of no weight. A request that fails on any row fails on this one, so also where there are none."""
    return Rows(
        numbers=np.zeros((1, len(schema.numbers))),
        levels=np.zeros((1, len(schema.categories)), np.intp),
        targets=np.zeros((1, len(schema.targets))),
        weights=np.zeros(1),
        draw=np.zeros(1),
    )

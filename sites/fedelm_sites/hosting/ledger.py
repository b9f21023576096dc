"""The account of a privacy budget: one line for each noisy reply, in an SQLite file.

The file is locked and synced, so a charge survives a crash, and no two processes spend the same part.
"""

import json
import math
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from fedelm.errors import InputError, require
from fedelm.federation.protocol.private.accounting import epsilon_of, rho_of
from fedelm.formats.database import FAULTS, transaction
from fedelm.formats.record import NewerError
from fedelm.model.private import LEAST_EPSILON

_TABLE = "charges (time TEXT, site TEXT, request TEXT, rho REAL NOT NULL CHECK (rho > 0), unit TEXT)"


@dataclass(frozen=True)
class Statement:
    """A balance as the audit log keeps it, which can be read without OpenDP."""

    epsilon: float
    delta: float
    share_spent: float
    epsilon_left: float
    """That of the dearest run that the rest pays for, rounded down."""

    def __str__(self) -> str:
        rest = f"one run at epsilon {self.epsilon_left:g}" if self.epsilon_left else "no run"
        return (
            f"{self.share_spent:.0%} of the budget (epsilon {self.epsilon:g}, delta {self.delta:g}) "
            f"is spent, and the rest pays for {rest}"
        )


class Balance(NamedTuple):
    """In zCDP, in which costs add up. Epsilons add up to more than is really spent."""

    spent: float
    left: float


@dataclass(frozen=True)
class Ledger:
    """An account that is missing or damaged is never taken for an empty one."""

    path: Path
    epsilon: float
    delta: float
    unit: tuple[str, ...] = ()

    def create(self) -> None:
        require(
            os.access(self.path.parent, os.W_OK),
            f"The ledger {self.path} cannot be created: set the rule `ledger` to a path that can be written.",
        )
        with self._transaction(_TABLE):
            pass

    def balance(self) -> Balance:
        with self._transaction() as database:
            return self._balance(database)

    def statement(self) -> Statement:
        spent, left = self.balance()
        steps = math.floor(epsilon_of(left, self.delta) / LEAST_EPSILON + 1e-4)
        return Statement(self.epsilon, self.delta, spent / (spent + left), steps * LEAST_EPSILON)

    def charge(self, rho: float, site: str, request: str) -> bool:
        """Whether the budget could pay. If so, the charge is on the disk."""
        with self._transaction() as database:
            if paid := rho <= self._balance(database).left:
                line = datetime.now(UTC).isoformat(), site, request, rho, json.dumps(self.unit)
                database.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?)", line)
        return paid

    def _balance(self, database: sqlite3.Connection) -> Balance:
        lines = database.execute("SELECT rho, unit FROM charges").fetchall()
        require(
            all(unit == json.dumps(self.unit) for _, unit in lines),
            "The budget's ledger holds the costs for another `unit`, and not this one: restore that rule.",
        )
        spent = math.fsum(rho for rho, _ in lines)
        return Balance(spent, max(rho_of(self.epsilon, self.delta) - spent, 0.0))

    @contextmanager
    def _transaction(self, *tables: str) -> Iterator[sqlite3.Connection]:
        try:
            with transaction(self.path, *tables) as database:
                yield database
        except NewerError:
            raise InputError(
                "The budget's ledger was written by a newer fedelm: upgrade the site's."
            ) from None
        except FAULTS as error:
            raise InputError(
                "The budget's ledger cannot be read or written, so nothing leaves: restore it at the site.",
                detail=f"The ledger is {self.path}: {error}.",
            ) from None

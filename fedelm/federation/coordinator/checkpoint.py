"""What the coordinator needs to pick a run up again. The sites' solver state is disposable."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.federation.coordinator.judging import Held
from fedelm.federation.coordinator.plan import Settled
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.federation.coordinator.watching import Watch
from fedelm.formats.record import NewerError, dumps, loads
from fedelm.formats.storage import store
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.network import Model
from fedelm.model.summary import Candidate
from fedelm.optim.folds import Folds
from fedelm.options import LossName, StreamOptions, TrainingOptions, inapplicable
from fedelm.spelling import flag
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Split

SAVE_EVERY_SECONDS = 1.0


@dataclass(frozen=True)
class StreamRecord:
    """Where a stream stands, as of its last update."""

    id: bytes
    number: int
    statistics: PooledStatistics
    covariance: Array | None
    layer: HiddenLayer
    Z: Array
    """With the layer, over all the neurons, so that a pruned one can come back."""
    model: Model
    held: Held | None = None
    added: int = 0
    woken: tuple[str, ...] = ()
    """The neurons that the layer has gained, and the columns that have entered since the last update."""
    renewals: int = 0
    since: int = 0
    """How often a rival has won, and the update with which the last one's rows begin."""

    @property
    def latest(self) -> Model:
        """The model of `Z`, published or not."""
        return self.held.model if self.held else self.model


@dataclass(frozen=True)
class Fitted:
    """A grown layer, with the weights of its folds and their score."""

    layer: HiddenLayer
    Z: Array
    candidate: Candidate

    @property
    def folds(self) -> Folds:
        return Folds.CROSS if self.Z.shape[1] > 1 else Folds.SPLIT


@dataclass(frozen=True)
class Grown:
    """Growth as of its last whole stage."""

    number: int
    best: Fitted
    covariance: Array | None = None


@dataclass
class Progress:
    columns: ColumnOptions
    options: TrainingOptions
    following: StreamOptions | None = None
    stream: StreamRecord | None = None
    watch: Watch = field(default_factory=Watch)
    rivals: tuple[StreamRecord, ...] = ()
    """Trained on the rows since the model got worse, and on trial."""
    identity: bytes = b""
    """That of a stream with no model yet. Its sites know it again after a kill, and let it begin anew."""
    refit: bool = False
    """Whether the user has said that this stream replaces whatever its sites held."""
    sites: tuple[str, ...] = ()
    granting: tuple[str, ...] = ()
    """Of those, the ones that let the others go on without them."""
    changed: tuple[str, ...] = ()
    """The sites that have left or joined since the last model."""
    data: bytes = b""
    """A digest of the pooled statistics, which changes if any site's rows do."""
    labels: bytes = b""
    """The same for their labels and targets."""
    counted: bool = True
    """False in a run that began with no count of small cells. It goes on only if it has none."""
    split: Split = "units"
    sifts_inputs: bool = True
    """A run that began with every input, and with its rows split by them, goes on that way."""
    coding: bool = True
    """False in a run that began with an input for each level, however many."""
    counts_holdout: bool = False
    """False in a run that began without counting the cells of its holdout."""
    candidates: list[Candidate] = field(default_factory=list)
    constant: float | None = None
    """The validation score of the model that uses no neuron."""
    growth: Grown | None = None
    settled: Settled | None = None
    aliased: tuple[int, ...] = ()
    covariance: Array | None = None
    loss: LossName | None = None
    """Once planning is over: its result, and these three of its `Run`."""

    def splitting(self, *, timeless: bool) -> Split:
        return "groups" if timeless and self.split == "units" else self.split


class Checkpoint:
    """A run's progress, in memory and, given a path, on disk. Pass the same one to `fit` to go on."""

    def __init__(
        self,
        columns: ColumnOptions,
        options: TrainingOptions,
        path: Path | None = None,
        *,
        resume: bool = False,
        following: StreamOptions | None = None,
    ) -> None:
        self.path = path
        self.progress = Progress(columns, options, following, counts_holdout=True)
        self.began = time.monotonic()
        self._saved = -SAVE_EVERY_SECONDS
        self._anew = "start over with --refit" if following else "start anew, without --resume"
        if resume:
            self._resume(self._stored())

    def open_stream(self, *, resume: bool, refit: bool) -> None:
        """Go on with the stored stream, or begin one. Only `refit` discards a stream."""
        self.progress.refit = refit
        if refit or not (self.path and self.path.exists()):
            return
        if (stored := self._stored()).stream:
            require(resume, f"{self.path} holds a stream: go on with --resume, or {self._anew}.")
            self._resume(stored)
        else:
            self.progress.identity, self.progress.refit = stored.identity, stored.refit

    def match_sites(self, sites: tuple[str, ...]) -> None:
        """A request must never be summed over two sets of sites: the difference would expose one."""
        earlier, now = self.progress.sites, tuple(sorted(sites))
        others = "let sites leave and join with --min-sites K, " * bool(self.progress.following)
        require(
            earlier in ((), now),
            f"The run began with {', '.join(earlier)}: bring those sites, {others}or {self._anew}.",
        )
        self.progress.sites = now

    def match_data(self, data: bytes, labels: bytes) -> None:
        same = self.progress.data in (b"", data) and self.progress.labels in (b"", labels)
        cause = "The sites' rows have changed since the run began"
        if not self.progress.counted:
            cause += ", or fedelm 0.1 began it with columns that too few rows have"
        require(same, f"{cause}: {self._anew}.")
        self.progress.data, self.progress.labels = data, labels

    def save(self, *, now: bool = False) -> None:
        """Call it only where the run goes on from `progress` alone, so that a resumed one ends the same.

        It writes at most once a second, unless `now`.
        """
        self._last = replace(self.progress, candidates=list(self.progress.candidates))
        if self.path and (now or time.monotonic() - self._saved >= SAVE_EVERY_SECONDS):
            store(self.path, dumps(self.progress))
            self._saved = time.monotonic()

    def rewind(self) -> None:
        """Forget what has come since the last `save`."""
        vars(self.progress).update(vars(self._last), candidates=list(self._last.candidates))

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _stored(self) -> Progress:
        if not (self.path and self.path.is_file()):
            raise InputError(f"There is no checkpoint {self.path} to resume: leave out --resume.")
        try:
            return loads(self.path.read_bytes(), Progress)
        except NewerError as error:
            raise InputError(f"{self.path} comes from a newer fedelm ({error}): upgrade fedelm.") from None
        except (OSError, ValueError):
            raise InputError(f"{self.path} is damaged or unreadable: {self._anew}.") from None

    def _resume(self, stored: Progress) -> None:
        before, now = _flags(stored), _flags(self.progress)
        # What is left to fedelm stays as the run began, and so does what has no bearing on its layer.
        kept = [name for name in ("layer", "loss") if now[name] == "auto"] + inapplicable(before["layer"])
        now |= {name: before[name] for name in kept} | {"fill_gaps": now["fill_gaps"] or before["fill_gaps"]}
        changed = ", ".join(flag(name) for name in now if now[name] != before.get(name))
        require(not changed, f"{self.path} was made with another {changed}: give the same, or {self._anew}.")
        self.progress = replace(stored, following=self.progress.following)


def _flags(progress: Progress) -> dict[str, Any]:
    flags: dict[str, Any] = msgspec.to_builtins(progress.columns) | msgspec.to_builtins(progress.options)
    flags.update(flags.pop("solver"))
    if progress.following:
        flags.update(forget=progress.following.forget, window=progress.following.window)
    return flags

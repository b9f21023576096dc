"""What the coordinator needs to pick a run up again. The sites' solver state is disposable."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.federation.digests import statistics_of
from fedelm.federation.pooling import Pool
from fedelm.federation.wire import pack_array, unpack_array
from fedelm.hidden import HiddenLayer
from fedelm.model import Model
from fedelm.options import StreamOptions, TrainingOptions
from fedelm.storage import replacing
from fedelm.summary import Candidate
from fedelm.tables.encoding import Encoding
from fedelm.tables.options import ColumnOptions

FORMAT_VERSION = 1
SAVE_EVERY_SECONDS = 1.0


@dataclass(frozen=True)
class Course:
    """Where a stream stands, as of its last published model."""

    stream: bytes
    number: int
    pool: Pool
    covariance: Array | None
    layer: HiddenLayer
    Z: Array
    """With the layer, over all the neurons, so that a pruned one can come back."""
    model: Model


@dataclass
class Progress:
    columns: ColumnOptions
    options: TrainingOptions
    following: StreamOptions | None = None
    course: Course | None = None
    sites: tuple[str, ...] = ()
    data: bytes = b""
    """A digest of the pooled statistics, which changes if any site's rows do."""
    candidates: list[Candidate] = field(default_factory=list)
    sharpness: tuple[float, ...] | None = None
    Z: Array | None = None
    """The last weights of the final solve."""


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
        self.progress = Progress(columns, options, following)
        self.began = time.monotonic()
        self._saved = -SAVE_EVERY_SECONDS
        self._anew = "start over with --refit" if following else "start anew, without --resume"
        if resume:
            self._resume()

    def match_sites(self, sites: tuple[str, ...]) -> None:
        """A request must never be summed over two sets of sites: the difference would expose one."""
        earlier, now = self.progress.sites, tuple(sorted(sites))
        require(
            earlier in ((), now),
            f"The run began with {', '.join(earlier)}: bring those sites, or {self._anew}.",
        )
        self.progress.sites = now

    def match_data(self, encoding: Encoding) -> None:
        digest = statistics_of(encoding)
        require(
            self.progress.data in (b"", digest),
            f"The sites' rows have changed since the run began: {self._anew}.",
        )
        self.progress.data = digest

    def save(self, *, now: bool = False) -> None:
        """Write atomically, but at most once a second unless `now`."""
        if self.path and (now or time.monotonic() - self._saved >= SAVE_EVERY_SECONDS):
            with replacing(self.path) as draft:
                draft.write_bytes(
                    msgspec.msgpack.encode((FORMAT_VERSION, self.progress), enc_hook=pack_array)
                )
            self._saved = time.monotonic()

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _resume(self) -> None:
        if not (self.path and self.path.is_file()):
            raise InputError(f"There is no checkpoint {self.path} to resume: leave out --resume.")
        try:
            version, body = msgspec.msgpack.decode(self.path.read_bytes(), type=tuple[int, msgspec.Raw])
            require(version <= FORMAT_VERSION, f"{self.path} comes from a newer fedelm: upgrade fedelm.")
            stored = msgspec.msgpack.decode(body, type=Progress, dec_hook=unpack_array)
        except (OSError, msgspec.DecodeError):
            raise InputError(f"{self.path} is damaged or unreadable: {self._anew}.") from None
        before, now = _flags(stored), _flags(self.progress)
        changed = ", ".join(f"--{name.replace('_', '-')}" for name in now if now[name] != before.get(name))
        require(not changed, f"{self.path} was made with another {changed}: give the same, or {self._anew}.")
        self.progress = replace(stored, following=self.progress.following)


def _flags(progress: Progress) -> dict[str, Any]:
    flags: dict[str, Any] = msgspec.to_builtins(progress.columns) | msgspec.to_builtins(progress.options)
    flags.update(flags.pop("solver"))
    if progress.following:
        flags.update(forget=progress.following.forget, window=progress.following.window)
    return flags

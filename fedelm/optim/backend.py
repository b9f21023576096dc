"""Where the blocks of H are computed: in NumPy, or on a PyTorch device. Both spell these calls alike."""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.optim.linear import times
from fedelm.options import Precision

Block: TypeAlias = Any
"""A NumPy array or a PyTorch tensor, in the backend's precision and on its device."""


class Backend:
    """`device` is `cpu` for NumPy, `cuda` or `cuda:N` for a GPU, or `torch` for PyTorch on the CPU."""

    def __init__(self, device: str = "cpu", precision: Precision = "double") -> None:
        self.xp: Any = np if device == "cpu" else _torch(device)
        self.single = precision == "single"
        self._place = {
            "dtype": self.xp.float32 if self.single else self.xp.float64,
            "device": "cpu" if device == "torch" else device,
        }

    def put(self, array: Array) -> Block:
        # PyTorch warns about the read-only arrays that messages hold, so it gets a copy.
        return self.xp.asarray(array, **self._place, copy=None if self.xp is np else True)

    def zeros(self, *shape: int) -> Block:
        return self.xp.zeros(shape, **self._place)

    def accumulator(self, *shape: int) -> Block:
        """Zeros in double precision, whatever the precision of the blocks."""
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self._place["device"])

    def fetch(self, block: Block) -> Array:
        return np.asarray(block if self.xp is np else block.cpu(), dtype=float)

    def times(self, block: Block, X: Array) -> Array:
        """The product along X's first axis."""
        if self.xp is np:
            return self.fetch(times(block, self.put(X)))
        return self.fetch(block @ self.put(X.reshape(len(X), -1))).reshape(len(block), *X.shape[1:])


def _torch(device: str) -> Any:
    kind, _, index = device.partition(":")
    require(
        device == "torch" or (kind == "cuda" and (index or "0").isdecimal()),
        "--device must be cpu, cuda or cuda:N.",
    )
    try:
        torch = import_module("torch")
    except ImportError:
        raise InputError(f"--device {device} needs PyTorch: install fedelm with its gpu extra.") from None
    found = device == "torch" or int(index or 0) < torch.cuda.device_count()
    require(found, f"PyTorch finds no GPU {device} here: use --device cpu, or check the driver.")
    return torch

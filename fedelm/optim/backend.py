"""Where the blocks of H are computed: in NumPy, or on a PyTorch device. Both spell these calls alike.

A block stays there. The functions here take and return NumPy's arrays for all that is smaller.
"""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.optim import linear
from fedelm.options import Precision

Block: TypeAlias = Any
"""A NumPy array or a PyTorch tensor."""


class Backend:
    """`device` is `cpu` for NumPy, `cuda` or `cuda:N` for a GPU, or `torch` for PyTorch on the CPU."""

    def __init__(self, device: str = "cpu") -> None:
        self.xp: Any = np if device == "cpu" else _torch(device)
        self._device = "cpu" if device == "torch" else device

    def zeros(self, *shape: int, precision: Precision = "double") -> Block:
        kind = self.xp.float32 if precision == "single" else self.xp.float64
        return self.xp.zeros(shape, dtype=kind, device=self._device)


def put(array: Array, beside: Block) -> Block:
    """The array on a block's device, and in its precision."""
    if isinstance(beside, np.ndarray):
        return np.asarray(array, beside.dtype)
    return beside.new_tensor(np.array(array))  # PyTorch takes no view that runs backwards.


def fetch(block: Block) -> Array:
    return np.asarray(block if isinstance(block, np.ndarray) else block.cpu(), dtype=float)


def times(H: Block, X: Array) -> Array:
    """The product along X's first axis."""
    if isinstance(H, np.ndarray):
        return fetch(linear.times(H, put(X, H)))
    return fetch(H @ put(X, H).flatten(1)).reshape(len(H), *X.shape[1:])


def gram(H: Block, weights: Array) -> Array:
    """H' diag(weights) H, for weights that are not negative."""
    scaled = H * put(np.sqrt(weights)[:, None], H)
    return fetch(scaled.T @ scaled)  # NumPy sees the transpose, and calls BLAS's symmetric product.


def squared_norm(H: Block) -> float:
    values = H.T.reshape(-1)
    return float(values @ values)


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

"""A stand-in for a GPU on PyTorch's CPU device. It refuses what a card refuses, which that device allows."""

from types import SimpleNamespace

import numpy as np
import torch

_INDEXING = torch.Tensor.__getitem__, torch.Tensor.__setitem__


class OnCard(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.__array__, torch.Tensor.numpy):
            raise TypeError("NumPy cannot read a tensor on a card.")
        if function is torch.Tensor.cpu:
            return args[0].as_subclass(torch.Tensor).clone()
        operands = [args[0], *args[2:]] if function in _INDEXING else [*args, *(kwargs or {}).values()]
        if function is not torch.Tensor.new_tensor and any(map(_on_host, operands)):
            raise TypeError(f"{function.__name__} mixes the card's arrays with the host's.")
        return super().__torch_function__(function, types, args, kwargs)


def _on_host(value):
    return isinstance(value, np.ndarray | torch.Tensor) and not isinstance(value, OnCard)


def _zeros(shape, dtype, device):
    assert device == "cuda"
    return torch.zeros(shape, dtype=dtype).as_subclass(OnCard)


TORCH = SimpleNamespace(**vars(torch) | {"zeros": _zeros})
"""PyTorch, as the backend is to see it."""

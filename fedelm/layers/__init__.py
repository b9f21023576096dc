"""The hidden layers. Each name in `LayerChoice` but `auto` has a file here, which defines `LAYER`."""

from importlib import import_module
from typing import get_args

from fedelm.layers.base import LayerKind
from fedelm.options import LayerChoice

LAYERS: dict[str, LayerKind] = {
    name: import_module(f"{__name__}.{name}").LAYER for name in get_args(LayerChoice) if name != "auto"
}

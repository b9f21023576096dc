"""A trained model, and what it does with rows."""

from fedelm.lazy import on_first_use

__getattr__ = on_first_use(__name__, Model="network")

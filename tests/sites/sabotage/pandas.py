"""The commands must not need pandas. PyArrow imports it if it can, which slows every process's start."""

raise ModuleNotFoundError("No module named 'pandas'", name="pandas")

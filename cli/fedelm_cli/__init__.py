"""The `fedelm` command."""

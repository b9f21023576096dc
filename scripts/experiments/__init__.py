"""The experiments of both papers, and the same measures with fedelm's defaults."""

"""All that sees only sums."""

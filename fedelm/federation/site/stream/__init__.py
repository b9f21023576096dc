"""A site whose rows keep arriving."""

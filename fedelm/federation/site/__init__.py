"""All that touches rows."""

"""The requests that are answered with noise, and what they cost."""

"""Hosting sites, and training across them."""

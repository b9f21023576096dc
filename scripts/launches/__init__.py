"""Launches across hosts that are made of namespaces."""

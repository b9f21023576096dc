"""The hidden layers."""

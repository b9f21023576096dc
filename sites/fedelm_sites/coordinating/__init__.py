"""The public calls that run across sites."""

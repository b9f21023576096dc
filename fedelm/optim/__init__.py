"""Losses, penalties, acceleration and the certificate. Arrays in, arrays out."""

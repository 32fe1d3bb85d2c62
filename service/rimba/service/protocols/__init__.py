"""Thin adapters between each wire format and the scoring core."""

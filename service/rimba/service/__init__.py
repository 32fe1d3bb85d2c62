"""Rimba."""

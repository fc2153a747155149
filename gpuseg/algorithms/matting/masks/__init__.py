"""Mattes from a network's mask."""

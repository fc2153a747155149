"""Density peaks."""

"""Tools for label images."""

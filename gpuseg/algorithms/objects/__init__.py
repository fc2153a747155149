"""Counting objects: a label for each, and none for the background."""

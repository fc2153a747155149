"""Clips in and out, through PyAV."""

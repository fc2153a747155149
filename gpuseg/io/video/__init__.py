"""Clips in and out, through PyAV, which only `reading` and `movies` import."""

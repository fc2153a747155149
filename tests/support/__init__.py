"""Test support: the three CUDA gates, reference implementations and sample data."""

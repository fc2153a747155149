"""The input rules, colour spaces and smoothing."""

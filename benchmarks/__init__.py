"""Speed, memory and quality figures. See docs/benchmarks.md."""

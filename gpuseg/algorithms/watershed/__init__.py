"""The watershed from markers, or from deep minima."""

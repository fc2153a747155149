"""The hot loops: colour conversion, the two steps of k-means, and connectivity."""

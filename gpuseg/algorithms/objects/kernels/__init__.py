"""The hot loops of the object counter."""

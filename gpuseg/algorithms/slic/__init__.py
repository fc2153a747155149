"""SLIC: regular, connected superpixels."""

"""The napari plug-in. napari finds its panel through napari.yaml, and imports it on first use."""

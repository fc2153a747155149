"""Count the nuclei in stained tissue: nuclei.csv and nuclei.png."""

import skimage.data
from skimage import color

import gpuseg
from gpuseg import io, regions

tissue = skimage.data.immunohistochemistry()
stain = color.rgb2hed(tissue)[..., 0]  # Haematoxylin, without the brown stain over it.

nuclei = gpuseg.objects(stain)
table = regions.measure(nuclei, stain)

io.write_table("nuclei.csv", table)
io.write_image("nuclei.png", regions.overlay(nuclei, tissue, start_label=0))
print(f"{len(table.label)} nuclei, {table.equivalent_diameter.mean():.1f} pixels across on average")

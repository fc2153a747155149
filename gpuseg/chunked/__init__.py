"""The five methods on Dask arrays: task graphs over the algorithms' own stages.

Each takes all the arguments of the public function of its name, by keyword. Passes that need the
whole image run during the call, and the last one is lazy.
"""

from gpuseg.chunked.framed import density_peaks, normalized_cut
from gpuseg.chunked.fuzzy import fuzzy_cmeans
from gpuseg.chunked.matting import bayesian_matting
from gpuseg.chunked.merging import felzenszwalb

__all__ = ["bayesian_matting", "density_peaks", "felzenszwalb", "fuzzy_cmeans", "normalized_cut"]

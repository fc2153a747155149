from . import cluster as cluster
from . import io as io
from . import matting as matting
from . import metrics as metrics
from . import regions as regions
from . import spectral as spectral
from . import torch as torch
from .algorithms.dpc.api import density_peaks as density_peaks
from .algorithms.felzenszwalb.api import felzenszwalb as felzenszwalb
from .algorithms.fuzzy.api import fuzzy_cmeans as fuzzy_cmeans
from .algorithms.matting.api import bayesian_matting as bayesian_matting
from .algorithms.ncut.api import normalized_cut as normalized_cut
from .algorithms.objects.api import objects as objects
from .algorithms.slic.api import slic as slic
from .algorithms.watershed.api import watershed as watershed
from .backend.device import release_memory as release_memory
from .estimating import estimate_range as estimate_range
from .fitting.merger import Merger as Merger
from .warming import warm_up as warm_up

__version__: str

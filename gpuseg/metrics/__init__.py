"""Scores for segmentations, objects, clusterings and mattes, as Python floats.

`truths` is one array of the labels' shape, a list of them, or a stack along a new first axis.
Label values are arbitrary, and 0 counts. Negative or masked ones on either side, and pixels outside
`mask`, are left out; what one truth leaves out still counts in the others. `object_scores`
alone has a background.
"""

from gpuseg.metrics.alpha_errors import mse, sad
from gpuseg.metrics.objects import ObjectScores, object_scores
from gpuseg.metrics.partitions import (
    adjusted_rand_index,
    covering,
    f_measure,
    probabilistic_rand_index,
    rand_index,
    segmentation_accuracy,
    undersegmentation_error,
    variation_of_information,
)

__all__ = [
    "ObjectScores",
    "adjusted_rand_index",
    "covering",
    "f_measure",
    "mse",
    "object_scores",
    "probabilistic_rand_index",
    "rand_index",
    "sad",
    "segmentation_accuracy",
    "undersegmentation_error",
    "variation_of_information",
]

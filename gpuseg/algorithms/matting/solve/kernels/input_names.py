"""The networks' inputs, in order. The first six are candidates for alpha.

No input depends on a hue. A change to one needs a refit.
"""

from gpuseg.backend import constants_in

(
    PRIOR,  # The coarser level's alpha.
    POSTERIOR_MEAN,
    MIXED_MEAN,  # Of the hypotheses that are mixtures.
    GEOMETRIC_ALPHA,  # As it would be if the unknown band were one soft edge.
    LINE_ALPHA,  # By a colour line, fitted to a window of the coarser level.
    PROJECTED_ALPHA,  # On the segment between the two sides' mean colours.
    POSTERIOR_DEVIATION,
    MIXED_PROBABILITY,
    POSTERIOR_SHIFT,  # From the prior.
    WINDOW_MEAN,  # Of the alpha that the colour line was fitted to.
    WINDOW_DEVIATION,
    PRIOR_SOFTNESS,
    FREE_MEAN,  # The mixtures' mean without their prior.
    BAND_POSITION,  # 0 at the background, 1 at the foreground.
    GEOMETRIC_TO_PRIOR,  # The cell's mean absolute difference.
    GEOMETRIC_TO_PROJECTED,
    NEAR_MIXED,  # The share of the unknown area nearby that has proved to be mixed.
    NEAR_SOFTNESS,
    WIDE_MIXED,  # The same, over a wider area.
    WIDE_SOFTNESS,
    WIDE_BACKGROUND,  # The known side's area, as a share of itself and the unknown area.
    WIDE_FOREGROUND,
    IS_FINEST,
    IS_COARSEST,
    BACKGROUND_DISTANCE,  # From here to NEAR_FOREGROUND, each enters as its log2.
    FOREGROUND_DISTANCE,
    PRIOR_OPACITY,
    PRIOR_TRANSPARENCY,
    POSTERIOR_OPACITY,
    POSTERIOR_TRANSPARENCY,
    CLEAR_EVIDENCE,
    OPAQUE_EVIDENCE,
    MIXED_EVIDENCE,
    MIXED_VARIANCE,
    LINE_RESIDUAL,  # The variance that the colour line leaves.
    LINE_SLOPE,
    WINDOW_DISTANCE,  # The pixel's squared Mahalanobis distance from the window's colours.
    SEGMENT_LENGTH,  # Squared, as are the next two.
    SEGMENT_DISTANCE,
    CONTRAST,  # To the four neighbours.
    BACKGROUND_WEIGHT,  # Of the samples nearby.
    FOREGROUND_WEIGHT,
    NEAR_BACKGROUND,  # The known side's area.
    NEAR_FOREGROUND,
    WIDE_KEY,  # Keying's further inputs. The first four are candidates for alpha too.
    CHROMA_KEY,
    NARROW_KEY,
    GAMUT_ALPHA,  # With a lower alpha, the subject's colour would lie outside 0..1.
    CHROMA_ALONG,  # The screen's, in its units.
    CHROMA_ACROSS,
    SCREEN_LIGHT,  # The multiple of the screen's colour that is nearest.
    SUBJECT_LIGHTNESS,
    HAS_PLATE,
    LOG_SCREEN_DISTANCE,
    LOG_SCREEN_CHROMA,
    LOG_CHROMA_ACROSS,
    CHROMA_DEFICIT,  # The key, less what shade would explain.
    RELATIVE_DEFICIT,  # As a share of the light.
    LOG_SCREEN_LIGHT,
    LOG_SCREEN_SHADING,  # The variance of the samples nearby along their ray, and off it.
    LOG_SCREEN_MOTTLE,
) = range(61)
_NAMES = tuple(name.lower() for name in constants_in(vars()))

BY_NETWORK = {"matte": _NAMES[:WIDE_KEY], "key": _NAMES}
MATTE_INPUTS, KEY_INPUTS = WIDE_KEY, len(_NAMES)
CANDIDATES, KEY_CANDIDATES = PROJECTED_ALPHA + 1, GAMUT_ALPHA + 1 - WIDE_KEY

(
    MASK,  # A rough mask's inputs, in place of keying's. The first four are candidates for alpha.
    SMOOTH_MASK,
    MASK_WITH_SEGMENT,  # With the picture's detail, along the segment between the sides' colours.
    MASK_WITH_LINE,  # The same, along the colour line.
    BLURRED_MASK,
    MASK_SOFTNESS,
    LOG_MASK_OPACITY,
    LOG_MASK_TRANSPARENCY,
    LOG_DETAIL,  # The pixel's squared distance from the blurred picture.
    MASK_TO_PRIOR,  # The cell's mean absolute difference.
    MASK_TO_POSTERIOR,
    MASK_EXCESS,  # The cell's mean difference from the posterior.
    NEAR_SHARP_MISFIT,  # The share of the mask's variance nearby that the colours do not explain.
    NEAR_BLURRED_MISFIT,
    NEAR_MASK_SOFTNESS,
    WHOLE_SHARP_MISFIT,  # The same three, over the whole level.
    WHOLE_BLURRED_MISFIT,
    WHOLE_MASK_SOFTNESS,
    LOG_MASK_PIXEL,  # The side of one of the mask's own pixels, in the level's.
    LOG_EDGE_WIDTH,
    MASK_INPUTS,
) = range(MATTE_INPUTS, MATTE_INPUTS + 21)
_LATER = [name.lower() for name in constants_in(vars())]
BY_NETWORK["mask"] = (*BY_NETWORK["matte"], *_LATER[_LATER.index("mask") : -1])

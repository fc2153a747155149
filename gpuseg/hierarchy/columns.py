"""The rows that describe a region and a boundary. Every column is a sum, which merging adds."""

from gpuseg.backend.kernel import LANES, constants_in

# A boundary's row: sums over the pairs of neighbouring pixels that it parts.
LENGTH = 0
FINE_EDGE = 1
BROAD_EDGE = 2
CHROMA_EDGE = 3
COLOR_STEP = 4
ROOT_BROAD_EDGE = 5  # With the next, it tells an even boundary from a patchy one.
WEAKNESS = 6
AFFINITY = 7  # Normalized Cuts' cut(A, B).
NEAR_LIGHTNESS, NEAR_CHROMA, NEAR_TEXTURE = range(8, 11)  # The histograms' gradients.
FAR_LIGHTNESS, FAR_CHROMA, FAR_TEXTURE = range(11, 14)  # The same at a wider scale.
SPECTRAL_STEP = 14
RIDGE = 15  # Positive along a dark line, and negative along a bright one.
CONTOUR = RIDGE  # A caller's own take its place.
EDGE_COLUMNS = LANES

# A region's row: sums over its pixels, then over its boundaries, then histograms.
AREA = 0
Y = 1
X = 2
FINE_INSIDE = 3
BROAD_INSIDE = 4
CHROMA_INSIDE = 5
VOLUME = 6  # Normalized Cuts' assoc(A, V).
SQUARES = 7
FRAME = 8  # Its pixels' sides that lie on the picture's frame.
DARK_INSIDE = 9  # Its ridges.
BRIGHT_INSIDE = 10
COLOR = 11
OUTLINE = LANES
HISTOGRAMS = 2 * LANES  # Lightness; two chromas; texture and orientation.
NODE_COLUMNS = 5 * LANES
EMBEDDING = NODE_COLUMNS  # Normalized Cuts adds these.
MAX_NODE_COLUMNS = EMBEDDING + LANES

FOR_CUDA = constants_in(vars())

# With a network's features, the host's rows go on. A boundary's has a second block of sums:
TOKEN_DISTANCE, TOKEN_CONTRAST, TOKEN_EDGE = range(EDGE_COLUMNS, EDGE_COLUMNS + 3)
# A region's has that block's sums over its boundaries, and then those of its tokens' rows.
TOKEN_OUTLINE = MAX_NODE_COLUMNS
TOKENS = TOKEN_OUTLINE + LANES

# A token's row: its own values, those of its picture, and its components twice.
TOKEN_SQUARE, TOKEN_ENERGY, TOKEN_STEP = range(3)  # Of `DIRECTION`, `OFFSET`, and to a neighbour.
MEAN_STEP, TOKEN_AREA, MEAN_DISTANCE, EXPLAINED, AGREEMENT, VARIANCE, LEADING, CAPTURED = range(
    3, 11
)
COMPONENTS = 2 * LANES
DIRECTION = LANES  # Scaled to about unit length.
OFFSET = DIRECTION + COMPONENTS  # From the picture's mean, in the tokens' usual length.
TOKEN_COLUMNS = OFFSET + COMPONENTS

WITH_TOKENS = constants_in(vars())

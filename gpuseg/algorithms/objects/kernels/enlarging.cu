// `positions` has those of the picture's slices on the `small` grid, then its rows', then its columns'.
__global__ void interpolate_ids(i64 count, const int* ids, const float* inside, Shape small, const float* positions,
                                Shape shape, const bool* mask, int* out) {
    auto [depth, height, width] = shape;
    i64 p = item();
    if (p >= count) return;
    float z = positions[p / width / height], y = positions[depth + p / width % height];
    float x = positions[(i64)depth + height + p % width];
    float dz = z - (int)z, dy = y - (int)y, dx = x - (int)x;
    int owners[8];
    float weights[8], total = 0;
    bool is_plain = true;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        i64 line = (i64)min((int)z + (i >> 2), small.depth - 1) * small.height + min((int)y + (i >> 1 & 1), small.height - 1);
        i64 at = line * small.width + min((int)x + (i & 1), small.width - 1);
        owners[i] = ids[at];
        is_plain &= owners[i] == owners[0];
        weights[i] = (i & 4 ? dz : 1 - dz) * (i & 2 ? dy : 1 - dy) * (i & 1 ? dx : 1 - dx);
        total += weights[i] * inside[at];
    }
    int best = is_plain ? owners[0] : -1;
    if (!is_plain && total > 0.5f) {
        float most = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            float weight = 0;
#pragma unroll
            for (int j = 0; j < 8; ++j) weight += owners[j] == owners[i] ? weights[j] : 0;
            if (owners[i] >= 0 && weight > most) best = owners[i], most = weight;
        }
    }
    out[p] = !mask || mask[p] ? best : -1;
}

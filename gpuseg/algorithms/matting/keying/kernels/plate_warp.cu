// Catmull and Rom's weight of a pixel at this distance.
__device__ inline float cubic(float distance) {
    float d = fabsf(distance);
    return d < 1 ? (1.5f * d - 2.5f) * d * d + 1 : ((2.5f - 0.5f * d) * d - 4) * d + 2;
}

__device__ inline float within(float place, int length) { return fminf(fmaxf(place, 0), length - 1); }

// `mapping` is 2x3, and `tones` three gains and three offsets.
__global__ void warp_plate(i64 count, const float* shot, const float* plate, int height, int width, const float* mapping,
                           const float* tones, float* out) {
    if (item() >= count) return;
    float y = (int)item() / width + 0.5f, x = (int)item() % width + 0.5f;
    float wanted_v = mapping[0] * y + mapping[1] * x + mapping[2] - 0.5f;
    float wanted_u = mapping[3] * y + mapping[4] * x + mapping[5] - 0.5f;
    float v = within(wanted_v, height), u = within(wanted_u, width);
    i64 covered = (i64)within(y + (v - wanted_v), height) * width + (int)within(x + (u - wanted_u), width);
    float total[3] = {};
    for (int dy = -1; dy < 3; ++dy) {
        for (int dx = -1; dx < 3; ++dx) {
            int row = (int)v + dy, column = (int)u + dx;
            float weight = cubic(row - v) * cubic(column - u);
            i64 at = (i64)min(max(row, 0), height - 1) * width + min(max(column, 0), width - 1);
            for (int c = 0; c < 3; ++c) total[c] += weight * plate[3 * at + c];
        }
    }
    const float* near = plate + 3 * ((i64)v * width + (int)u);
    i64 right = 3 * ((int)u + 1 < width), down = 3LL * width * ((int)v + 1 < height);
    float dark = DARK_NOISE * fmaxf(1 - fmaxf(fmaxf(total[0], total[1]), total[2]) / DARK, 0);
    for (int c = 0; c < 3; ++c, ++near) {
        float greatest = fmaxf(fmaxf(near[0], near[right]), fmaxf(near[down], near[down + right]));
        float least = fminf(fminf(near[0], near[right]), fminf(near[down], near[down + right]));
        float limit = dark + EDGE_SHARE * fmaxf(greatest - least - MIN_EDGE, 0);
        float own = total[c] * tones[c] + tones[3 + c], wanted = shot[3 * covered + c];
        bool is_clipped = tones[c] < 1 && fabsf(greatest - 1) < CLIPPED;
        float step = fmaxf(wanted - own, -limit), found = own + (is_clipped ? step : fminf(step, limit));
        if (fabsf(wanted - 1) < CLIPPED) found = fminf(found, wanted);
        out[3 * item() + c] = found + (shot[3 * item() + c] - wanted);
    }
}

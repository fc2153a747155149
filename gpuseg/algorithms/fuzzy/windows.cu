// An item is 16 pixels of one row. `reach` is the window's radius along each of three axes.
__global__ void blend_with_neighbours(i64 count, const float* points, i64 plane, int channels,
                                      const int* labels, int depth, int height, int width,
                                      const int* reach, float tolerance, float weight,
                                      float* blended, float* offsets) {
    int per_row = (width + LANES - 1) / LANES;
    i64 row = lane_item() / per_row, x = lane_item() % per_row * LANES + lane();
    if (lane_item() >= count || x >= width) return;
    i64 z = row / height, y = row % height, at = row * width + x;
    int label = labels[at];
    float offset = 0;
    for (int c = 0; c < channels; ++c) {
        const float* values = points + c * plane;
        float own = values[at], all = 0, all_count = -1, near = 0, near_count = -1;
        for (i64 w = max(z - reach[0], 0LL); w <= min(z + reach[0], depth - 1LL); ++w) {
            for (i64 v = max(y - reach[1], 0LL); v <= min(y + reach[1], height - 1LL); ++v) {
                for (i64 u = max(x - reach[2], 0LL); u <= min(x + reach[2], width - 1LL); ++u) {
                    i64 other = (w * height + v) * width + u;
                    if (labels[other] != label) continue;
                    float step = values[other] - own;
                    all += step, all_count += 1;
                    if (fabsf(step) <= tolerance) near += step, near_count += 1;
                }
            }
        }
        float step = 4 * near_count >= all_count ? near / fmaxf(near_count, 1) : all / all_count;
        blended[c * plane + at] = own + weight * step;
        offset += step * step;
    }
    offsets[at] = offset * weight * (1 - weight);
}

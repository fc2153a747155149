// In each kernel a thread takes every LANES-th column of its item's row.

__global__ void pool_tokens(i64 count, const float* cells, Raster source, Raster target,
                            bool is_unit, float* tokens, float* squares, int* is_unfit) {
    i64 token = min(lane_item(), count - 1);  // A whole warp must reach the sums.
    i64 x = token % target.width, y = token / target.width % target.height;
    i64 first_row = token / target.width / target.height * source.height;
    i64 top = y * source.height / target.height, bottom = (y + 1) * source.height / target.height;
    i64 left = x * source.width / target.width, right = (x + 1) * source.width / target.width;
    float share = 1.0f / ((bottom - top) * (right - left)), energy = 0, square = 0;
    float* row = tokens + token * target.channels;
    bool is_mine = lane_item() < count;
    for (int c = lane(); c < target.channels; c += LANES) {
        float total = 0;
        for (i64 i = top; i < bottom && c < source.channels; ++i) {
            for (i64 j = left; j < right; ++j) {
                float value = cells[((first_row + i) * source.width + j) * source.channels + c];
                total += value, energy += value * value;
            }
        }
        total *= share, square += total * total;
        if (is_mine) row[c] = total;
    }
    energy = lane_sum(energy) * share, square = lane_sum(square);
    if (!is_mine) return;
    if (!lane()) squares[token] = energy;
    if (!lane() && !(energy < infinity())) is_unfit[0] = 1;
    float gain = 1 / sqrtf(square + TINY);
    for (int c = lane(); is_unit && c < target.channels; c += LANES) row[c] *= gain;
}

__global__ void project_tokens(i64 count, const float* tokens, Raster raster, const float* means,
                               const float* bases, const float* floors, float* rows) {
    i64 token = min(lane_item(), count - 1), picture = token / raster.width / raster.height;
    float low = 0, high = 0;
    for (int c = 0; c < raster.channels; ++c) {
        i64 at = picture * raster.channels + c;
        float centered = tokens[token * raster.channels + c] - means[at];
        low += centered * bases[at * COMPONENTS + lane()];
        high += centered * bases[at * COMPONENTS + LANES + lane()];
    }
    float energy = lane_sum(low * low + high * high), gain = 1 / sqrtf(energy + floors[picture]);
    if (lane_item() >= count) return;
    float* row = rows + token * TOKEN_COLUMNS + lane();
    row[0] = lane() == TOKEN_SQUARE ? energy * gain * gain : lane() == TOKEN_ENERGY ? energy : 0;
    row[DIRECTION] = low * gain, row[DIRECTION + LANES] = high * gain;
    row[OFFSET] = low, row[OFFSET + LANES] = high;
}

__global__ void sample_tokens(i64 count, const float* nodes, int node_width, const int* pictures,
                              const float* rows, Raster raster, float y_scale, float x_scale,
                              float* sums) {
    i64 node = min(lane_item(), count - 1);
    const float* own = nodes + node * node_width;
    float y = fminf(fmaxf((own[Y] / own[AREA] + 0.5f) * y_scale - 0.5f, 0), raster.height - 1);
    float x = fminf(fmaxf((own[X] / own[AREA] + 0.5f) * x_scale - 0.5f, 0), raster.width - 1);
    int top = max(min((int)y, raster.height - 2), 0), left = max(min((int)x, raster.width - 2), 0);
    i64 first = (((i64)pictures[node] * raster.height + top) * raster.width + left) * TOKEN_COLUMNS;
    i64 across = raster.width > 1 ? TOKEN_COLUMNS : 0;
    i64 down = raster.height > 1 ? (i64)raster.width * TOKEN_COLUMNS : 0;
    float steps = 0;
    for (int c = lane(); c < TOKEN_COLUMNS; c += LANES) {
        const float* at = rows + first + c;
        float p = at[0], q = at[across], r = at[down], s = at[down + across];
        if (DIRECTION <= c && c < OFFSET) {
            steps += (p - q) * (p - q) + (r - s) * (r - s) + (p - r) * (p - r) + (q - s) * (q - s);
        }
        float upper = p + (q - p) * (x - left), lower = r + (s - r) * (x - left);
        if (lane_item() < count) {
            sums[node * TOKEN_COLUMNS + c] = (upper + (lower - upper) * (y - top)) * own[AREA];
        }
    }
    steps = lane_sum(steps);
    if (lane_item() < count && lane() == TOKEN_STEP) {
        sums[node * TOKEN_COLUMNS + TOKEN_STEP] = steps / 4 * own[AREA];
    }
}

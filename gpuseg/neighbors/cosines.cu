// An item is a row. `means` has one for each `size` rows.
__global__ void normalize_rows(i64 count, const float* rows, const float* means, i64 size, int channels,
                               float* out) {
    i64 row = lane_item();
    const float* mean = means + row / size * channels;
    float squares = 0;
    for (int c = lane(); c < channels && row < count; c += LANES) {
        float value = rows[row * channels + c] - mean[c];
        squares += value * value;
    }
    float length = fmaxf(sqrtf(lane_sum(squares)), MIN_LENGTH);
    for (int c = lane(); c < channels && row < count; c += LANES) {
        out[row * channels + c] = (rows[row * channels + c] - mean[c]) / length;
    }
}

// The products of `query` with TILE rows of `keys`, of which `row_of` gives the numbers.
template <typename Row>
__device__ inline void multiply(const float* query, const float* keys, int channels, Row row_of, float* sums) {
    const float* key[TILE];
#pragma unroll
    for (int j = 0; j < TILE; ++j) key[j] = keys + (i64)row_of(j) * channels, sums[j] = 0;
    for (int c = 0; c < channels; ++c) {
        float value = query[c];
#pragma unroll
        for (int j = 0; j < TILE; ++j) sums[j] = fmaf(key[j][c], value, sums[j]);
    }
}

// An item is LANES columns of one matrix, in TILE of its rows.
__global__ void multiply_pairs(i64 count, const float* rows, i64 size, int channels, float* out) {
    i64 tiles = (size + TILE - 1) / TILE, strips = (size + LANES - 1) / LANES;
    i64 tile = lane_item() % tiles * TILE, i = lane_item() / tiles % strips * LANES + lane();
    if (lane_item() >= count || i >= size) return;
    i64 origin = lane_item() / tiles / strips * size;
    float sums[TILE];
    multiply(rows + (origin + i) * channels, rows, channels,
             [&](int j) { return origin + min(tile + j, size - 1); }, sums);
#pragma unroll
    for (int j = 0; j < TILE; ++j) {
        if (tile + j < size) out[(origin + tile + j) * size + i] = sums[j];
    }
}

// An item is LANES queries of `order`, and a thread is one of them.
__global__ void keep_nearest(i64 count, const float* queries, const int* order, const int* cells, i64 size,
                             const float* keys, const int* members, const int* ends, int channels,
                             bool skips_self, int k, float* cosines, int* found) {
    if (item() >= size) return;
    i64 query = order[item()];
    int cell = cells[query], end = ends[cell];
    float* best = cosines + query * k;
    int* nearest = found + query * k;
    float sums[TILE];
    for (int tile = cell ? ends[cell - 1] : 0; tile < end; tile += TILE) {
        multiply(queries + query * channels, keys, channels,
                 [&](int j) { return members[min(tile + j, end - 1)]; }, sums);
#pragma unroll
        for (int j = 0; j < TILE; ++j) {
            if (tile + j >= end || sums[j] <= best[k - 1] || (skips_self && members[tile + j] == query)) continue;
            int slot = k - 1;
            for (; slot && best[slot - 1] < sums[j]; --slot) {
                best[slot] = best[slot - 1];
                nearest[slot] = nearest[slot - 1];
            }
            best[slot] = sums[j];
            nearest[slot] = members[tile + j];
        }
    }
}

#include "levels.cuh"

constexpr int CLUSTERS = 8, MOMENTS = 10;
constexpr float SURE = 0.01f;

// Each thread first takes the samples of one 2x2 block of the tile, then sums those of one cluster.
__global__ void gather_moments(i64 count, const float* colour, const u8* state, i64 plane,
                               int pitch, const float* parent, int parent_pitch,
                               const float* palette, float* moments) {
    __shared__ float samples[2][3][BLOCK];
    __shared__ int clusters[2][BLOCK];
    bool is_tile = lane_item() < count;
    int columns = pitch / 8 - 1;
    i64 y = lane_item() / columns * 4 + lane() / 4, x = lane_item() % columns * 4 + lane() % 4;
    i64 first = (2 * y + MARGIN) * pitch + 2 * x + MARGIN;
    for (int side = 0; side < 2 && is_tile; ++side) {
        float solved = parent ? parent[(y + MARGIN) * parent_pitch + x + MARGIN] : 0.5f;
        bool is_sure = side ? solved > 1 - SURE : solved < SURE;
        float known[] = {0, 0, 0, 0}, unknown[] = {0, 0, 0, 0};
        for (int child = 0; child < 4; ++child) {
            i64 at = first + child / 2 * pitch + child % 2;
            for (int c = 0; c < 4; ++c) {
                float value = c < 3 ? colour[c * plane + at] : 1;
                if (state[at] == side * FOREGROUND) known[c] += value;
                if (state[at] == UNKNOWN && is_sure) unknown[c] += value;
            }
        }
        float members = known[3] ? known[3] : unknown[3], sample[3], least = 1e30f;
        for (int c = 0; c < 3; ++c) {
            sample[c] = (known[3] ? known[c] : unknown[c]) / fmaxf(members, 1);
            samples[side][c][threadIdx.x] = sample[c];
        }
        int nearest = -1;
        for (int k = side * CLUSTERS; k < (side + 1) * CLUSTERS && members; ++k) {
            float distance = 0;
            for (int c = 0; c < 3; ++c) {
                float step = sample[c] - palette[c * LANES + k];
                distance += step * step;
            }
            if (distance < least) least = distance, nearest = k;
        }
        clusters[side][threadIdx.x] = nearest;
    }
    __syncthreads();
    if (!is_tile) return;
    int side = lane() / CLUSTERS, base = threadIdx.x - lane();
    float sums[MOMENTS] = {};
    for (int i = base; i < base + LANES; ++i) {
        if (clusters[side][i] != lane()) continue;
        float r = samples[side][0][i], g = samples[side][1][i], b = samples[side][2][i];
        float terms[] = {1, r, g, b, r * r, r * g, r * b, g * g, g * b, b * b};
        for (int m = 0; m < MOMENTS; ++m) sums[m] += terms[m];
    }
    for (int m = 0; m < MOMENTS; ++m) moments[(lane_item() * MOMENTS + m) * LANES + lane()] = sums[m];
}

// Blurs the tiles' own moments and adds a little of the coarser table's.
__global__ void spread(i64 count, const float* own, int rows, int columns, const float* coarser,
                       int coarser_rows, int coarser_columns, float share, float* out) {
    if (lane_item() >= count) return;
    int y = lane_item() / columns, x = lane_item() % columns;
    i64 near = (i64)(y / 2) * coarser_columns;
    i64 far = (i64)min(max(y / 2 + y % 2 * 2 - 1, 0), coarser_rows - 1) * coarser_columns;
    int beside = min(max(x / 2 + x % 2 * 2 - 1, 0), coarser_columns - 1);
    constexpr int TILE = MOMENTS * LANES;
    for (int i = lane(); i < TILE; i += LANES) {
        float sum = 9 * coarser[(near + x / 2) * TILE + i] + 3 * coarser[(near + beside) * TILE + i] +
                    3 * coarser[(far + x / 2) * TILE + i] + coarser[(far + beside) * TILE + i];
        sum *= share;
        for (int v = max(y - 1, 0); v < min(y + 2, rows); ++v) {
            for (int u = max(x - 1, 0); u < min(x + 2, columns); ++u) {
                sum += own[((i64)v * columns + u) * TILE + i] * ((1 + (v == y)) * (1 + (u == x)));
            }
        }
        out[lane_item() * TILE + i] = sum / 16;
    }
}

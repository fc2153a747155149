#include "../../kernels/levels.cuh"

// Each thread first takes the samples of one 2x2 block of the tile, then sums those of one cluster.
__global__ void gather_moments(i64 count, const float* color, const u8* state, Geometry level,
                               const float* parent_alpha, Geometry parent, const float* palettes,
                               const bool* wanted, float* moments) {
    __shared__ float samples[2][3][BLOCK];
    __shared__ int clusters[2][BLOCK];
    __shared__ struct { int seen; float alpha; } blocks[BLOCK];
    bool is_tile = lane_item() < count && (!wanted || wanted[lane_item()]);
    int pitch = level.pitch, rows = level.tile_rows, columns = level.tile_columns;
    i64 row = lane_item() / columns;
    i64 picture = row / rows;
    i64 y = row % rows * CELL + lane() / CELL, x = lane_item() % columns * CELL + lane() % CELL;
    i64 first = level_row(level, picture, 2 * y) * pitch + 2 * x + MARGIN;
    i64 in_parent = level_row(parent, picture, y) * parent.pitch + x + MARGIN;
    const float* palette = palettes + picture * 3 * LANES;
    float alpha = parent_alpha && is_tile ? parent_alpha[in_parent] : 0.5f;
    int seen = 0;  // A bit for each state.
    for (int child = 0; child < 4 && is_tile; ++child) seen |= 1 << state[first + child / 2 * pitch + child % 2];
    blocks[threadIdx.x] = {seen, alpha};
    for (int side = 0; side < 2 && is_tile; ++side) {
        bool is_sure = side ? alpha > 1 - SURE : alpha < SURE;
        float known[] = {0, 0, 0, 0};  // Three sums and a count.
        float unknown[] = {0, 0, 0, 0};
        for (int child = 0; child < 4; ++child) {
            i64 at = first + child / 2 * pitch + child % 2;
            for (int c = 0; c < 4; ++c) {
                float value = c < 3 ? color[c * level.plane + at] : 1;
                if (state[at] == side * FOREGROUND) known[c] += value;
                if (state[at] == UNKNOWN && is_sure) unknown[c] += value;
            }
        }
        float members = known[3] ? known[3] : unknown[3];
        float sample[3];
        for (int c = 0; c < 3; ++c) {
            sample[c] = (known[3] ? known[c] : unknown[c]) / fmaxf(members, 1);
            samples[side][c][threadIdx.x] = sample[c];
        }
        int nearest = -1;
        float least = HUGE_DISTANCE;
        for (int k = side * CLUSTERS; k < (side + 1) * CLUSTERS && members; ++k) {
            float distance = 0;
            for (int c = 0; c < 3; ++c) {
                float step = sample[c] - palette[c * LANES + k];
                distance += step * step;
            }
            if (distance < least) {
                least = distance;
                nearest = k;
            }
        }
        clusters[side][threadIdx.x] = nearest;
    }
    __syncthreads();
    if (!is_tile) return;
    int side = lane() / CLUSTERS;
    int base = threadIdx.x - lane();
    float sums[MOMENTS] = {};
    float counts = 0;
    for (int i = base, kind = lane() % WIDE; i < base + LANES; ++i) {
        float own = blocks[i].alpha;
        if (kind <= FOREGROUND) counts += blocks[i].seen >> kind & 1;
        if (blocks[i].seen >> UNKNOWN & 1) {
            counts += kind == MIXED ? SURE <= own && own <= 1 - SURE : kind == SOFTNESS ? 4 * own * (1 - own) : 0;
        }
        if (clusters[side][i] != lane()) continue;
        float r = samples[side][0][i], g = samples[side][1][i], b = samples[side][2][i];
        float terms[] = {1, r, g, b, r * r, r * g, r * b, g * g, g * b, b * b};
        for (int m = 0; m < MOMENTS; ++m) sums[m] += terms[m];
    }
    for (int m = 0; m < MOMENTS; ++m) moments[lane_item() * TILE_VALUES + m * LANES + lane()] = sums[m];
    moments[lane_item() * TILE_VALUES + COUNTS + lane()] = counts;
}

// An item is a tile of the coarser moments: the mean of 2x2 tiles, with zero beyond the frame.
__global__ void pool_tiles(i64 count, const float* own, int rows, int columns, float* out) {
    if (lane_item() >= count) return;
    int coarser_rows = (rows + 1) / 2, coarser_columns = (columns + 1) / 2;
    i64 row = lane_item() / coarser_columns;
    i64 y = row % coarser_rows * 2, x = lane_item() % coarser_columns * 2;
    own += row / coarser_rows * rows * columns * TILE_VALUES;
    for (int i = lane(); i < TILE_VALUES; i += LANES) {
        float sum = 0;
        for (i64 u = x; u < min(x + 2, (i64)columns); ++u) {
            float below = y + 1 < rows ? own[((y + 1) * columns + u) * TILE_VALUES + i] : 0;
            sum += own[(y * columns + u) * TILE_VALUES + i] + below;
        }
        out[lane_item() * TILE_VALUES + i] = sum / 4;
    }
}

// Blurs the tiles' own moments by 1 2 1, and adds a little of the coarser ones.
__global__ void blur_tiles(i64 count, const float* own, int rows, int columns, const float* coarser,
                           int coarser_rows, int coarser_columns, const bool* wanted, float* out) {
    if (lane_item() >= count || (wanted && !wanted[lane_item()])) return;
    i64 row = lane_item() / columns;
    i64 picture = row / rows;
    int y = row % rows, x = lane_item() % columns;
    i64 near = (picture * coarser_rows + y / 2) * coarser_columns;
    i64 far = (picture * coarser_rows + second_parent(y, coarser_rows)) * coarser_columns;
    int beside = second_parent(x, coarser_columns);
    own += lane_item() * TILE_VALUES + lane();
    out += lane_item() * TILE_VALUES + lane();
    coarser += lane();
    float sums[ROWS];
#pragma unroll
    for (int m = 0; m < ROWS; ++m) {
        sums[m] = (9 * coarser[(near + x / 2) * TILE_VALUES + m * LANES] +
                   3 * coarser[(near + beside) * TILE_VALUES + m * LANES] +
                   3 * coarser[(far + x / 2) * TILE_VALUES + m * LANES] +
                   coarser[(far + beside) * TILE_VALUES + m * LANES]) *
                  (m == MOMENTS && lane() >= WIDE ? WIDE_FALLOFF : FALLOFF);
    }
    for (int v = -(y > 0); v <= (y + 1 < rows); ++v) {
        for (int u = -(x > 0); u <= (x + 1 < columns); ++u) {
            const float* tile = own + ((i64)v * columns + u) * TILE_VALUES;
#pragma unroll
            for (int m = 0; m < ROWS; ++m) sums[m] += tile[m * LANES] * ((1 + !v) * (1 + !u));
        }
    }
#pragma unroll
    for (int m = 0; m < ROWS; ++m) out[m * LANES] = sums[m] / 16;
}

// Mark the tiles within one tile of each cell's own in `near`, and those within two in `far`.
__global__ void mark_tiles(i64 count, const int* cells, Geometry level, bool* near, bool* far) {
    if (item() >= count || cells[item()] < 0) return;
    int across = level.pitch / CELL, rows = level.tile_rows, columns = level.tile_columns, height = level.rows / CELL;
    int cell = cells[item()] - across - 1;
    int picture = cell / across / height, y = cell / across % height / 2, x = cell % across / 2;
    for (int v = max(y - 2, 0); v < min(y + 3, rows); ++v) {
        for (int u = max(x - 2, 0); u < min(x + 3, columns); ++u) {
            i64 tile = ((i64)picture * rows + v) * columns + u;
            volatile_store(far + tile, true);
            if (abs(v - y) < 2 && abs(u - x) < 2) volatile_store(near + tile, true);
        }
    }
}

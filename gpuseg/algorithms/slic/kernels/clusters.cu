// The first pixel of one of the window's cells, along an axis.
__device__ inline int cell_start(const int* axes, int axis, int cell) {
    return (i64)(cell + axes[3 * WINDOW_START + axis]) * axes[3 * LENGTH + axis] / axes[3 * CELLS + axis];
}

// Adds `value` to a column of the sums of the thread's centre. A run of a warp's threads that have
// one centre adds once: `run` of them start at this one, and `is_head` marks the first.
__device__ inline void add_run(i64* sum, i64 value, int run, bool is_head) {
    for (int step = 1; step < WARP; step *= 2) {
        i64 later = __shfl_down_sync(WHOLE_WARP, value, step);
        if (step < run) value += later;
    }
    if (is_head) atomicAdd((u64*)sum, (u64)value);
}

// With `sums`, it adds up the rows that `phase`, a share of the stride, picks. With `ids`, it labels all.
__global__ void assign_pixels(i64 count, const float* planes, const u8* valid, const int* axes,
                              const float* weights, Layout layout, const float* centers, float phase,
                              i64* sums, int* ids) {
    auto [channels, cells, parts] = layout;
    int columns = COLOR + channels, picture = blockIdx.x / parts / cells, cell = blockIdx.x / parts % cells;
    axes += picture * 3 * AXIS_ROWS, weights += picture * 3;
    const int *window = axes + 3 * WINDOW_LENGTH, *corner = axes + 3 * BOX_START, *box = axes + 3 * BOX_LENGTH;
    int k = cell / window[2] / window[1], j = cell / window[2] % window[1], i = cell % window[2];
    if (k >= window[0]) return;
    int z0 = cell_start(axes, 0, k), y0 = cell_start(axes, 1, j), x0 = max(cell_start(axes, 2, i), corner[2]);
    int height = cell_start(axes, 1, j + 1) - y0;
    int width = max(min(cell_start(axes, 2, i + 1), corner[2] + box[2]) - x0, 0);
    i64 stride = sums ? axes[3 * STRIDE + 1] : 1, first = (int)(phase * (int)stride) + blockIdx.x % parts * stride;
    i64 rows = ((i64)(cell_start(axes, 0, k + 1) - z0) * height - first + stride * parts - 1) / (stride * parts);
    i64 plane = count / parts / cells * box[0] * box[1] * box[2], own = (i64)picture * cells + cell;

    int lane = threadIdx.x % WARP;
    for (int number = threadIdx.x; number - lane < rows * width; number += BLOCK) {  // Warps stay whole.
        i64 row = first + number / width * stride * parts;
        int z = z0 + row / height, y = y0 + row % height, x = x0 + number % width, nearest = -1;
        bool is_inside = number < rows * width && z >= corner[0] && z - corner[0] < box[0] &&
                         y >= corner[1] && y - corner[1] < box[1];
        i64 at = (((i64)picture * box[0] + z - corner[0]) * box[1] + y - corner[1]) * box[2] + x - corner[2];
        if (is_inside && valid[at]) {
            float least = infinity();
            nearest = own;
            for (int dk = -(k > 0); dk <= (k + 1 < window[0]); ++dk) {
                for (int dj = -(j > 0); dj <= (j + 1 < window[1]); ++dj) {
                    for (int di = -(i > 0); di <= (i + 1 < window[2]); ++di) {
                        i64 candidate = own + ((i64)dk * window[1] + dj) * window[2] + di;
                        const float* center = centers + candidate * columns;
                        if (!center[COUNT]) continue;
                        float dz = z * weights[0] - center[Z] * weights[0];
                        float dy = y * weights[1] - center[Y] * weights[1];
                        float dx = x * weights[2] - center[X] * weights[2];
                        float square = fmaf(dx, dx, dz * dz + dy * dy);
                        for (int c = 0; c < channels; ++c) {
                            float step = planes[c * plane + at] - center[COLOR + c];
                            square = fmaf(step, step, square);
                        }
                        // The cell's own centre wins a tie.
                        if (square < least || (square == least && candidate == own)) least = square, nearest = candidate;
                    }
                }
            }
        }
        if (ids) {
            if (is_inside) ids[at] = nearest;
            continue;
        }
        int run = 1;
        bool is_head = __shfl_up_sync(WHOLE_WARP, nearest, 1) != nearest || lane == 0;
        bool has_end = __shfl_down_sync(WHOLE_WARP, nearest, 1) != nearest || lane == WARP - 1;
        for (int step = 1; step < WARP; step *= 2) {
            int later = __shfl_down_sync(WHOLE_WARP, run, step);
            if (!has_end) run += later;
            has_end |= __shfl_down_sync(WHOLE_WARP, (int)has_end, step);
        }
        is_head &= nearest >= 0;
        i64* sum = sums + (i64)max(nearest, 0) * columns;
        if (is_head) atomicAdd((u64*)sum + COUNT, (u64)run);
        add_run(sum + Z, z, run, is_head);
        add_run(sum + Y, y, run, is_head);
        add_run(sum + X, x, run, is_head);
        for (int c = 0; c < channels; ++c) {
            float color = nearest < 0 ? 0 : fminf(fmaxf(planes[c * plane + at], -MAX_COLOR), MAX_COLOR);
            add_run(sum + COLOR + c, (int)(color * FIXED_POINT + ROUNDER - ROUNDER), run, is_head);
        }
    }
}

// It also clears the sums. A centre that got no pixel stays.
__global__ void move_centers(i64 count, i64* sums, int columns, float* centers) {
    if (item() >= count) return;
    sums += item() * columns, centers += item() * columns;
    float pixels = sums[COUNT];
    for (int column = 0; pixels && column < columns; ++column) {
        centers[column] = (float)sums[column] / (pixels * (column >= COLOR ? FIXED_POINT : 1));
        sums[column] = 0;
    }
}

// The 3x3 pixels around one, `step` apart. The picture's edge is repeated beyond it.
struct Window { float at[3][3]; };

// A row counts through all pictures of `shape`, which are stacked along its depth.
__device__ inline Window window(const float* plane, Shape shape, i64 row, int x, int step) {
    int y = row % shape.height;
    Window found;
#pragma unroll
    for (int v = 0; v < 3; ++v) {
        const float* line = plane + (row - y + min(max(y + (v - 1) * step, 0), shape.height - 1)) * shape.width;
#pragma unroll
        for (int u = 0; u < 3; ++u) found.at[v][u] = line[min(max(x + (u - 1) * step, 0), shape.width - 1)];
    }
    return found;
}

#include "windows.cuh"

__device__ inline float reduced(int kind, const float (&of)[3]) {
    if (kind == LEAST) return fminf(fminf(of[0], of[2]), of[1]);
    if (kind == GREATEST) return fmaxf(fmaxf(of[0], of[2]), of[1]);
    return (of[0] + of[2]) * 0.25f + of[1] * 0.5f;
}

__global__ void filter_windows(i64 count, const float* source, Shape shape, int step, int kind, float* target) {
    i64 parts = (shape.width - 1) / LANES + 1, row = lane_item() / parts;
    int x = lane_item() % parts * LANES + lane();
    if (lane_item() >= count || x >= shape.width) return;
    Window around = window(source, shape, row, x, step);
    float value = reduced(kind, {reduced(kind, around.at[0]), reduced(kind, around.at[1]), reduced(kind, around.at[2])});
    target[row * shape.width + x] = kind == DETAIL ? fabsf(around.at[1][1] - value) : value;
}

#include "levels.cuh"

// An item is a pixel of the parent, which is `width` wide.
__global__ void halve(i64 count, const float* colour, const u8* state, i64 plane, int pitch,
                      int width, float* parent_colour, u8* parent_state, i64 parent_plane,
                      int parent_pitch) {
    if (item() >= count) return;
    i64 y = item() / width, x = item() % width;
    i64 first = (2 * y + MARGIN) * pitch + 2 * x + MARGIN;
    int seen = 0, inside = 0;
    float sum[] = {0, 0, 0};
    for (int child = 0; child < 4; ++child) {
        i64 at = first + child / 2 * pitch + child % 2;
        seen |= 1 << state[at];
        inside += state[at] != OUTSIDE;
        for (int c = 0; c < 3; ++c) sum[c] += colour[c * plane + at];
    }
    i64 at = (y + MARGIN) * parent_pitch + x + MARGIN;
    for (int c = 0; c < 3; ++c) parent_colour[c * parent_plane + at] = sum[c] / max(inside, 1);
    parent_state[at] = inside ? UNKNOWN + (seen >> FOREGROUND & 1) - (seen & 1) : OUTSIDE;
}

// Bilinear, into the unknown pixels of each listed cell.
__global__ void enlarge(i64 count, const int* cells, const u8* state, int pitch,
                        const float* parent, int parent_height, int parent_width,
                        int parent_pitch, float* alpha) {
    if (lane_item() >= count) return;
    i64 at = own_pixel(cells[lane_item()], pitch);
    if (state[at] != UNKNOWN) return;
    int y = at / pitch - MARGIN, x = at % pitch - MARGIN;
    const float* origin = parent + (i64)MARGIN * parent_pitch + MARGIN;
    const float* near = origin + (i64)(y / 2) * parent_pitch;
    const float* far = origin + (i64)min(max(y / 2 + y % 2 * 2 - 1, 0), parent_height - 1) * parent_pitch;
    int beside = min(max(x / 2 + x % 2 * 2 - 1, 0), parent_width - 1);
    alpha[at] = (9 * clamp(near[x / 2]) + 3 * clamp(near[beside]) + 3 * clamp(far[x / 2]) +
                 clamp(far[beside])) / 16;
}

#include "../../kernels/levels.cuh"
#include "../../kernels/color_difference.cuh"

__global__ void settle_cells(i64 count, const int* cells, const float* color, u8* state, Geometry level,
                             const float* parent_color, const float* parent_alpha, Geometry parent,
                             const float* screen, float limit) {
    int cell = lane_item() < count ? cells[lane_item()] : -1;
    if (!__any_sync(WHOLE_WARP, cell >= 0)) return;
    int pitch = level.pitch, own = cell < 0 ? pitch / CELL + 1 : cell;  // That is the picture's first.
    i64 at = own_pixel(own, pitch), first = cell_start(own, pitch);
    i64 y = (first / pitch - MARGIN) / 2 - 1 + lane() / CELL, x = (first % pitch - MARGIN) / 2 - 1 + lane() % CELL;
    i64 window = level_row(parent, 0, y) * parent.pitch + x + MARGIN;
    Color pixel = color_at(color, level.plane, at), near = color_at(parent_color, parent.plane, window);
    Color detail = minus(pixel, {lane_sum(near.r) / LANES, lane_sum(near.g) / LANES, lane_sum(near.b) / LANES});
    Chroma chroma = along_and_across(pixel, color_at(screen, 1, 0));
    float alpha = parent_alpha[window];
    bool is_clear = !lane_sum((int)(alpha > SURE || dot(detail, detail) > limit * limit));
    bool is_opaque = !lane_sum((int)(alpha < 1 - SURE || chroma.along - WIDE_SLOPE * chroma.across > MAX_SPILL));
    if (cell >= 0 && (is_clear || is_opaque) && state[at] == UNKNOWN) state[at] = is_clear ? BACKGROUND : FOREGROUND;
}

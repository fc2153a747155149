#include "mask_features.cuh"

__global__ void measure_mask(i64 count, const int* cells, const float* color, const u8* state, Geometry level,
                             const float* mask, float* measures) {
    // Threads beyond the last cell repeat it and write nothing, as a warp's sums need them all.
    int cell = cells[min(lane_item(), count - 1)];
    i64 at = own_pixel(cell, level.pitch);
    Color pixel = color_at(color, level.plane, at);
    float own = mask[at], inside = state[at] != OUTSIDE, sharp[MATTE_INPUTS], soft[MATTE_INPUTS];
    float softness = lane_sum(inside * own * (1 - own)) / LANES;
    from_color_line(sharp, pixel, own, inside, pixel);
    from_color_line(soft, blurred(color, state, mask, level, at).color, own, inside, pixel);
    if (lane_item() >= count || lane()) return;
    float* out = measures + (i64)cell * MEASURES;
    out[MASK_VARIANCE] = sharp[WINDOW_DEVIATION] * sharp[WINDOW_DEVIATION];
    out[SHARP_RESIDUAL] = sharp[LINE_RESIDUAL];
    out[BLURRED_RESIDUAL] = soft[LINE_RESIDUAL];
    out[MEAN_SOFTNESS] = softness;
}

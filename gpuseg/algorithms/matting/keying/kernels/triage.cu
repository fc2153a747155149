#include "../../solve/kernels/features.cuh"

__global__ void triage_cells(i64 count, const float* color, const u8* state, Geometry level,
                             const float* parent_color, const u8* parent_state, const float* parent_alpha, Geometry parent,
                             const float* screen, float limit, float max_bend, const float* motion, const float* earlier,
                             float* alpha, bool* is_open, bool* needs_solve) {
    int cell = min(lane_item(), count - 1), pitch = level.pitch;
    i64 at = own_pixel(cell, pitch), first = cell_start(cell, pitch);
    int own = state[at];
    bool has_unknown = lane_sum((int)(own == UNKNOWN)), is_clear = false, is_opaque = false, is_plain = false;
    float start = 0.5f;
    if (parent_alpha && __any_sync(WHOLE_WARP, has_unknown)) {
        i64 y = (first / pitch - MARGIN) / 2 - 1 + lane() / CELL, x = (first % pitch - MARGIN) / 2 - 1 + lane() % CELL;
        i64 window = has_unknown ? level_row(parent, 0, y) * parent.pitch + x + MARGIN : 0;
        Color pixel = color_at(color, level.plane, at), near = color_at(parent_color, parent.plane, window);
        Color detail = minus(pixel, {lane_sum(near.r) / LANES, lane_sum(near.g) / LANES, lane_sum(near.b) / LANES});
        Chroma chroma = along_and_across(pixel, color_at(screen, 1, 0));
        float above = parent_alpha[window];
        is_clear = !lane_sum((int)(above > SURE || dot(detail, detail) > limit * limit));
        is_opaque = !lane_sum((int)(above < 1 - SURE || chroma.along - WIDE_SLOPE * chroma.across > MAX_SPILL));
        float bends = 0, inputs[MATTE_INPUTS];
        for (int way = 0; way < 2 && has_unknown; ++way) {
            i64 step = way ? pitch : 1;
            Color bend = minus(minus(color_at(color, level.plane, at + step), pixel), minus(pixel, color_at(color, level.plane, at - step)));
            bends += dot(bend, bend);
        }
        from_color_line(inputs, near, above, parent_state[window] != OUTSIDE, pixel);
        is_plain = lane_sum(bends) / LANES < max_bend * max_bend && inputs[LINE_RESIDUAL] <= MAX_RESIDUAL;
        if (is_plain) start = clamp((1 + 2 * OVERSHOOT) * inputs[LINE_ALPHA] - OVERSHOOT);
    }
    if (lane_item() >= count) return;
    bool is_settled = is_clear || is_opaque, is_still = motion && motion[cell] <= 0;
    float unknown = is_settled ? is_opaque : is_still ? earlier[at] : start;
    alpha[at] = own == UNKNOWN ? unknown : own == FOREGROUND;
    if (lane()) return;
    is_open[cell] = has_unknown && !is_settled;
    needs_solve[cell] = has_unknown && !is_settled && !is_still && !is_plain;
}

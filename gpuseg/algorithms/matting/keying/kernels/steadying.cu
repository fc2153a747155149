#include "../../kernels/levels.cuh"
#include "../../kernels/algebra.cuh"

__global__ void measure_motion(i64 count, const float* color, float* reference, Geometry level,
                               float limit, float* motion) {
    bool is_real = lane_item() < count;
    i64 at = own_pixel(min(lane_item(), count - 1), level.pitch);
    Color pixel = color_at(color, level.plane, at);
    Color step = is_real ? minus(pixel, color_at(reference, level.plane, at)) : Color{};
    float change = sqrtf(lane_sum(dot(step, step)) / LANES);
    if (is_real && lane() == 0) motion[lane_item()] = clamp((change - limit) / MOVED);
    if (change <= limit) return;
    reference[at] = pixel.r, reference[level.plane + at] = pixel.g, reference[2 * level.plane + at] = pixel.b;
}

__global__ void steady_alpha(i64 count, const float* motion, const float* earlier, int pitch, float* alpha) {
    if (lane_item() >= count) return;
    i64 at = own_pixel(lane_item(), pitch);
    float moved = motion[lane_item()], own = alpha[at], before = earlier[at];
    float step = (own - before) * (moved > 0 ? 1 : STILL_SHARE);
    float found = before + (before > 0.5f ? step : fminf(step, MAX_RISE + moved));
    bool is_reached = moved >= 1 || ((own <= 0 || own >= 1) && fabsf(own - before) < MAX_RISE);
    if (!is_reached) alpha[at] = found;
}

#include "../../kernels/levels.cuh"
#include "../../kernels/algebra.cuh"

__global__ void measure_motion(i64 count, const float* color, const float* earlier, Geometry level,
                               float limit, float* motion) {
    i64 at = own_pixel(min(lane_item(), count - 1), level.pitch);
    Color step = minus(color_at(color, level.plane, at), color_at(earlier, level.plane, at));
    float change = sqrtf(lane_sum(dot(step, step)) / LANES);
    if (lane_item() < count && lane() == 0) motion[lane_item()] = clamp((change - limit) / MOVED);
}

__global__ void steady_alpha(i64 count, const float* motion, const float* earlier, int pitch, float* alpha) {
    if (lane_item() >= count) return;
    i64 at = own_pixel(lane_item(), pitch);
    float moved = motion[lane_item()], own = alpha[at], before = earlier[at];
    float step = (own - before) * fminf(STILL_SHARE + moved, 1);
    float found = before + (before > 0.5f ? step : fminf(step, MAX_RISE + moved));
    bool is_reached = moved >= 1 || ((own <= 0 || own >= 1) && fabsf(own - before) < MAX_RISE);
    if (!is_reached) alpha[at] = found;
}

// The inputs that a rough mask adds, as in mask_features.py. Every thread of a warp must call these.
#include "features.cuh"

struct Blurred { Color color; float wide, near; };

__device__ inline float binomial(int step) { return step == 0 ? 6 : step * step == 1 ? 4 : 1; }

// The colours and the mask after a 5x5 blur, and the mask after a 3x3 one.
__device__ inline Blurred blurred(const float* color, const u8* state, const float* mask, Geometry level, i64 at) {
    Blurred sum = {};
    float wide_weight = 0, near_weight = 0;
    for (int dy = -BLUR_REACH; dy <= BLUR_REACH; ++dy) {
        for (int dx = -BLUR_REACH; dx <= BLUR_REACH; ++dx) {
            i64 other = at + (i64)dy * level.pitch + dx;
            if (state[other] == OUTSIDE) continue;
            float weight = binomial(dy) * binomial(dx);
            sum.color = axpy(weight, color_at(color, level.plane, other), sum.color);
            sum.wide += weight * mask[other], wide_weight += weight;
            weight = (BLUR_REACH - max(dy, -dy)) * (BLUR_REACH - max(dx, -dx));
            sum.near += weight * mask[other], near_weight += weight;
        }
    }
    float share = 1 / fmaxf(wide_weight, 1);
    return {axpy(share, sum.color, {}), sum.wide * share, sum.near / fmaxf(near_weight, 1)};
}

// Each measure after the variance, as the logarithm of its share of that.
__device__ inline void put_shares(float* inputs, const float* measures) {
#pragma unroll
    for (int i = 1; i < MEASURES; ++i) {
        inputs[i - 1] = log2f((measures[i] + MEASURE_FLOOR) / (measures[MASK_VARIANCE] + MEASURE_FLOOR));
    }
}

// This reads PRIOR and POSTERIOR_MEAN. `slope` is the colour line's.
__device__ inline void from_mask(float* inputs, const float* color, const u8* state, Geometry level, int cell,
                                 const float* mask, const float* surveyed, Color segment, Color slope) {
    i64 at = own_pixel(cell, level.pitch);
    float own = mask[at];
    auto [colors, wide, near] = blurred(color, state, mask, level, at);
    Color detail = minus(color_at(color, level.plane, at), colors);
    inputs[MASK] = own;
    inputs[SMOOTH_MASK] = near;
    inputs[MASK_WITH_SEGMENT] = clamp(own + dot(detail, segment) / (dot(segment, segment) + SEGMENT_FLOOR));
    inputs[MASK_WITH_LINE] = clamp(own + dot(detail, slope));
    inputs[BLURRED_MASK] = wide;
    inputs[MASK_SOFTNESS] = 4 * own * (1 - own);
    inputs[LOG_MASK_OPACITY] = log2f(near + FLOOR);
    inputs[LOG_MASK_TRANSPARENCY] = log2f(1 - near + FLOOR);
    inputs[LOG_DETAIL] = log2f(dot(detail, detail) + SQUARE_FLOOR);

    float share = state[at] == OUTSIDE ? 0 : 1.0f / LANES, to_posterior = own - inputs[POSTERIOR_MEAN];
    inputs[MASK_TO_PRIOR] = lane_sum(share * fabsf(wide - inputs[PRIOR]));
    inputs[MASK_TO_POSTERIOR] = lane_sum(share * fabsf(to_posterior));
    inputs[MASK_EXCESS] = lane_sum(share * to_posterior);
    put_shares(inputs + NEAR_SHARP_MISFIT, surveyed + SURVEY_HEAD + (i64)cell * MEASURES);
    put_shares(inputs + WHOLE_SHARP_MISFIT, surveyed);
    inputs[LOG_MASK_PIXEL] = surveyed[MEASURES];
    inputs[LOG_EDGE_WIDTH] = surveyed[MEASURES + 1];
}

#include "../../kernels/color_difference.cuh"

__device__ inline float ramp(float value, float low, float high) { return fminf(fmaxf((value - low) / (high - low), 0), 1); }

__device__ inline float alpha_at(const float* alphas, Geometry level, int y, int x) {
    return alphas[(i64)min(max(y, 0), level.height - 1) * level.width + min(max(x, 0), level.width - 1)];
}

__device__ inline float excess_of(Chroma chroma, float slope) { return fmaxf(chroma.along - slope * chroma.across, 0); }

__device__ inline float excess_at(const float* color, Geometry level, int y, int x, Color usual, float slope) {
    i64 at = (i64)(min(max(y, 0), level.height - 1) + MARGIN) * level.pitch + min(max(x, 0), level.width - 1) + MARGIN;
    return excess_of(along_and_across(color_at(color, level.plane, at), usual), slope);
}

// Right, left, down and up.
__device__ inline int down_of(int way) { return (way == 2) - (way == 3); }
__device__ inline int right_of(int way) { return (way == 0) - (way == 1); }

__global__ void measure_rim(i64 count, const float* color, Geometry level, const float* alphas, float slope,
                            int reach, const float* screen, Shape grid, float* drops) {
    if (item() >= count) return;
    Color usual = color_at(screen, 1, 0);
    int apart = level.width / grid.width + 1;
    int top = (2 * (item() / grid.width) + 1) * level.height / (2 * grid.height);
    int left = (2 * (item() % grid.width) + 1) * level.width / (2 * grid.width);
    drops[item()] = __int_as_float(0x7fc00000);
    if (alpha_at(alphas, level, top, left) < SOLID) {
        bool is_veil = true;
        for (int way = 0; way < 4; ++way) {
            float beside = alpha_at(alphas, level, top + apart * down_of(way), left + apart * right_of(way));
            is_veil &= SHEER < beside && beside < SOLID;
        }
        if (is_veil) drops[item()] = excess_at(color, level, top, left, usual, slope) / SPILL_IN_DROPS;
        return;
    }
    for (int way = 0; way < 4; ++way) {
        int dy = down_of(way), dx = right_of(way), edge = 1;
        if (alpha_at(alphas, level, top + apart * dy, left + apart * dx) >= SOLID) continue;
        while (alpha_at(alphas, level, top + edge * dy, left + edge * dx) >= SOLID) ++edge;
        int y = top + (edge - reach - 1) * dy, x = left + (edge - reach - 1) * dx;
        int v = y - INSIDE * reach * dy, u = x - INSIDE * reach * dx;
        if (fminf(alpha_at(alphas, level, y, x), alpha_at(alphas, level, v, u)) >= 1) {
            drops[item()] = excess_at(color, level, y, x, usual, slope) - excess_at(color, level, v, u, usual, slope);
        }
    }
}

__global__ void clean_layers(i64 count, const float* color, Geometry level, const float* alphas, float slope,
                             int reach, const float* screen, const float* field, Shape field_shape,
                             const float* plate, const float* drop, float amount, float* foreground,
                             float* background) {
    if (item() >= count || alphas[item()] <= 0) return;
    float alpha = alphas[item()];
    i64 at = 3 * item();
    Color solved = color_at(foreground, 1, at), front = solved, usual = color_at(screen, 1, 0);
    int y = (int)item() / level.width, x = (int)item() % level.width;
    if (alpha < 1) {
        Color behind = plate ? color_at(plate, level.plane, (i64)(y + MARGIN) * level.pitch + x + MARGIN)
                             : field_at(field, field_shape.height, field_shape.width, (y + 0.5f) / level.height, (x + 0.5f) / level.width);
        Color stray = minus(color_at(background, 1, at), behind);
        float square = (1 - alpha) * (1 - alpha) * dot(stray, stray);
        float share = square / (square + STRAY) * alpha / (alpha * alpha + THIN);
        front = axpy(share * (1 - alpha), stray, front);
        background[at] -= share * alpha * stray.r;
        background[at + 1] -= share * alpha * stray.g;
        background[at + 2] -= share * alpha * stray.b;
    }
    Chroma chroma = along_and_across(front, usual);
    Color axis = chroma_of(usual);
    float least = fminf(fminf(axis.r, axis.g), axis.b);
    Color hue = minus(axis, {least, least, least});  // The screen, without its white.
    float excess = excess_of(chroma, slope), unit = sqrtf(dot(axis, axis));
    if (excess > 0) {
        float spill = SPILL_IN_DROPS * fmaxf(drop[0] + drop[1], 0);
        float cast = 3 * unit * excess / (fabsf(front.r + front.g + front.b) + TINY);
        float own = fminf(excess - spill, excess * ramp(cast, FAINT_CAST, OWN_CAST));
        own = fminf(fmaxf(own, VIVID * unit * chroma.across * chroma.across), excess) * ramp(alpha, SOLID, 1);
        float left = own;
        for (int way = 0; way < 4; ++way) {
            int dy = reach * down_of(way), dx = reach * right_of(way);
            float outer = ramp(alpha_at(alphas, level, y + dy, x + dx), SOLID, 1);
            if (outer >= 1) continue;
            float inner = ramp(alpha_at(alphas, level, y - dy, x - dx), SOLID, 1) * excess_at(color, level, y - dy, x - dx, usual, slope);
            left = fminf(left, inner + outer * (own - inner));
        }
        front = axpy(amount * (left - excess), hue, front);
    }
    foreground[at] = in_gamut(front.r, solved.r);
    foreground[at + 1] = in_gamut(front.g, solved.g);
    foreground[at + 2] = in_gamut(front.b, solved.b);
}

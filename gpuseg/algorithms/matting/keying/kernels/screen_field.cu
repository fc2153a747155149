#include "../../kernels/color_difference.cuh"

__device__ inline float length_of(Color color) { return sqrtf(dot(color, color)); }
__device__ inline Color scaled(float share, Color color) { return {share * color.r, share * color.g, share * color.b}; }

__device__ inline Color unit(Color color) {
    Color lifted = {color.r + LIFT, color.g + LIFT, color.b + LIFT};
    return scaled(1 / (length_of(lifted) + 1e-9f), lifted);
}

__device__ inline void put(float* out, Color color) { out[0] = color.r, out[1] = color.g, out[2] = color.b; }

// An item is a sample. `rows` holds the positions at which its two rows start.
__global__ void compare_samples(i64 count, const float* values, const i64* rows, const i64* columns, int across,
                                const float* usual, Limits limits, const float* hue, const float* fill,
                                const float* light, float* colors, float* angles, float* field) {
    if (item() >= count) return;
    i64 y = item() / across, x = item() % across, at = 4 * item();
    Color screen = color_at(usual, 1, 0), own = {};
    float power = 0;
    for (int i = 0; i < 4; ++i) {
        Color pixel = color_at(values, 1, 3 * (rows[2 * y + i / 2] + columns[2 * x + i % 2]));
        own = axpy(0.25f, pixel, own), power += 0.25f * dot(pixel, pixel);
    }
    Color broad = axpy(USUAL_SHARE, screen, axpy(WIDER_SHARE, color_at(fill, 1, at), color_at(hue, 1, at)));
    float weight = hue[at + 3] + WIDER_SHARE * fill[at + 3] + USUAL_SHARE;
    Color behind = scaled(1 / weight, broad), ray = unit(behind);
    float angle = length_of(minus(unit(own), ray));
    float share = (length_of(own) + DARK / 5) / (length_of(limits.follows_light ? behind : screen) + DARK / 5);
    bool is_near = limits.darkest < share && share < limits.brightest && angle < limits.widest;
    Chroma chroma = along_and_across(own, behind);
    float shade = fminf(length_of(own) / (length_of(behind) + LIFT), 1);
    float deficit = fmaxf(shade - chroma.along, 0) + WIDE_SLOPE * chroma.across;
    bool is_smooth = power < (1 + MAX_VARIANCE) * dot(own, own);
    if (deficit < MAX_DEFICIT && is_smooth && !limits.follows_light) angle *= NEARER;
    angles[item()] = is_near ? angle : __int_as_float(0x7fc00000);
    Color fine = axpy(WIDER_SHARE, broad, color_at(light, 1, at));
    put(colors + 3 * item(), own);
    put(field + 3 * item(), scaled(length_of(fine) / (light[at + 3] + WIDER_SHARE * weight), ray));
}

__global__ void weigh_samples(i64 count, const float* colors, const float* angles, const float* median,
                              float widest, float* sums) {
    if (item() >= count) return;
    float share = angles[item()] / (median ? fminf(fmaxf(CONE_IN_MEDIANS * *median, MIN_CONE), widest) : widest);
    float weight = share < 1 ? 1 - (share * share) * (share * share) : 0;
    put(sums + 4 * item(), scaled(weight, color_at(colors, 1, 3 * item())));
    sums[4 * item() + 3] = weight;
}

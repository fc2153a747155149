// The colour-difference key, as color_difference.py describes it.
#include "algebra.cuh"

__device__ inline Color chroma_of(Color color) {
    float gray = (color.r + color.g + color.b) * (1 / 3.0f);
    return {color.r - gray, color.g - gray, color.b - gray};
}

struct Chroma { float along, across; };
__device__ inline Chroma along_and_across(Color pixel, Color behind) {
    Color own = chroma_of(pixel), screen = chroma_of(behind);
    float per_square = 1 / (dot(screen, screen) + MIN_CHROMA);
    float along = dot(own, screen) * per_square;
    Color rest = axpy(-along, screen, own);
    return {along, sqrtf(dot(rest, rest) * per_square)};
}

struct OnRay { float light; Color offset; };
__device__ inline OnRay light_and_offset(Color pixel, Color behind) {
    float light = (dot(pixel, behind) + MIN_CHROMA) / (dot(behind, behind) + MIN_CHROMA);
    return {light, axpy(-light, behind, pixel)};
}

__device__ inline float chroma_deficit(Chroma chroma, float light) {
    return fminf(light, 1) - chroma.along + WIDE_SLOPE * chroma.across;
}

__device__ inline Color field_at(const float* field, int rows, int columns, float down, float across) {
    float v = fminf(fmaxf(down * rows - 0.5f, 0), rows - 1);
    float u = fminf(fmaxf(across * columns - 0.5f, 0), columns - 1);
    int top = v, left = u;
    v -= top, u -= left;
    Color total = {};
    for (int dy = 0; dy < 2; ++dy) {
        for (int dx = 0; dx < 2; ++dx) {
            i64 at = 3 * ((i64)min(top + dy, rows - 1) * columns + min(left + dx, columns - 1));
            total = axpy((dy ? v : 1 - v) * (dx ? u : 1 - u), color_at(field, 1, at), total);
        }
    }
    return total;
}

#include "../kernels/algebra.cuh"

__device__ inline float dot4(const float (&one)[4], const float (&other)[4]) {
    return (one[0] * other[0] + one[1] * other[1]) + (one[2] * other[2] + one[3] * other[3]);
}

// The depth of `shape` is the picture's bands. `sums` gets the planes aa, ab and bb, then aC and bC of each band.
__global__ void sum_blocks(i64 count, const float* values, const float* alpha, Shape shape, const bool* mask, float* sums) {
    auto [bands, height, width] = shape;
    i64 block = item(), at[4];
    if (block >= count) return;
    int across = (width + 1) / 2, y = block / across, x = block % across;
    float a[4], b[4], wa[4], wb[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        at[i] = (i64)min(2 * y + i / 2, height - 1) * width + min(2 * x + i % 2, width - 1);
        a[i] = alpha[at[i]];
        b[i] = 1 - a[i];
        float w = !mask || mask[at[i]] ? 0.25f - MIXED_DISCOUNT * a[i] * b[i] : 0;
        wa[i] = w * a[i];
        wb[i] = w * b[i];
    }
    sums[block] = dot4(wa, a);
    sums[block + count] = dot4(wa, b);
    sums[block + 2 * count] = dot4(wb, b);
    for (i64 band = 0; band < bands; ++band) {
        float c[] = {values[at[0] * bands + band], values[at[1] * bands + band], values[at[2] * bands + band], values[at[3] * bands + band]};
        sums[block + (3 + 2 * band) * count] = dot4(wa, c);
        sums[block + (4 + 2 * band) * count] = dot4(wb, c);
    }
}

// Along an axis, the nearest coarser pixel, or else the next nearest.
__device__ inline int parent(int i, int length, bool is_nearest) {
    return min(max(i / 2 + (is_nearest ? 0 : 2 * (i & 1) - 1), 0), length - 1);
}

__device__ inline float enlarged(const float* coarser, Shape small, i64 plane, int y, int x) {
    float around[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        around[i] = coarser[(plane * small.height + parent(y, small.height, i < 2)) * small.width + parent(x, small.width, i % 2 == 0)];
    }
    return dot4(around, {9 / 16.0f, 3 / 16.0f, 3 / 16.0f, 1 / 16.0f});
}

// Moves `f` and `b` from the prior colours to the solution.
__device__ inline void solve(float aa, float ab, float bb, float ac, float bc, float& f, float& b, float prior) {
    float u = ac - aa * f - ab * b, v = bc - ab * f - bb * b;
    aa += STIFFNESS * prior;
    bb += prior;
    float inverse = 1 / (aa * bb - ab * ab);
    f += (bb * u - ab * v) * inverse;
    b += (aa * v - ab * u) * inverse;
}

__global__ void solve_blocks(i64 count, const float* sums, Shape shape, float prior, const float* coarser, Shape small, float* colors) {
    i64 at = item();
    if (at >= count) return;
    int y = at / shape.width, x = at % shape.width;
    float aa = sums[at], ab = sums[at + count], bb = sums[at + 2 * count];
    for (i64 plane = 0; plane < shape.depth; plane += 2) {
        float ac = sums[at + (3 + plane) * count], bc = sums[at + (4 + plane) * count];
        float mean = (ac + bc) / (aa + ab + ab + bb + TINY);
        float f = coarser ? enlarged(coarser, small, plane, y, x) : mean;
        float b = coarser ? enlarged(coarser, small, plane + 1, y, x) : mean;
        solve(aa, ab, bb, ac, bc, f, b, prior);
        colors[at + plane * count] = in_gamut(f, mean);
        colors[at + (plane + 1) * count] = in_gamut(b, mean);
    }
}

// Both layers hold the picture at first.
__global__ void solve_pixels(i64 count, const float* alpha, Shape shape, const float* coarser, Shape small,
                             float* foreground, float* background) {
    i64 pixel = item();
    if (pixel >= count) return;
    float a = alpha[pixel], rest = 1 - a;
    int y = pixel / shape.width, x = pixel % shape.width;
    for (i64 band = 0; band < shape.depth && a > 0 && a < 1; ++band) {
        i64 at = pixel * shape.depth + band;
        float c = foreground[at], f = enlarged(coarser, small, 2 * band, y, x), b = enlarged(coarser, small, 2 * band + 1, y, x);
        solve(a * a, a * rest, rest * rest, a * c, rest * c, f, b, PIXEL_PRIOR);
        foreground[at] = in_gamut(f, c);
        background[at] = in_gamut(b, c);
    }
}

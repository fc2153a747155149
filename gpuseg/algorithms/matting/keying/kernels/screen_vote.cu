#include "../../kernels/algebra.cuh"

__device__ inline bool is_like(Color one, Color other) {
    float shared = fmaxf(dot(one, other), 0);
    return shared * shared > SAME_RAY * dot(one, one) * dot(other, other);
}

// One block. Each thread takes a pixel of a grid as a candidate, and all vote.
__global__ void vote_for_screen(i64 count, const float* values, int height, int width, const float* known,
                                float least_share, float* out) {
    __shared__ Color colors[BLOCK];
    i64 y = (2 * (item() / ACROSS) + 1) * height / (2 * BLOCK / ACROSS);
    i64 x = (2 * (item() % ACROSS) + 1) * width / (2 * ACROSS);
    Color own = colors[threadIdx.x] = color_at(values, 1, 3 * (y * width + x)), found = color_at(known, 1, 0);
    __syncthreads();
    int votes = 0;
    for (int i = 0; i < BLOCK; ++i) votes += is_like(own, colors[i]);
    float greatest = fmaxf(own.g, own.b), least = fminf(fminf(own.r, own.g), own.b);
    bool is_candidate = greatest > own.r && greatest - least > MIN_SATURATION * (greatest + DARK);
    int best = block_reduce(is_candidate * votes * BLOCK + (int)threadIdx.x, [](int a, int b) { return max(a, b); });
    int support = block_sum((int)is_like(own, found));
    if (threadIdx.x) return;
    if (support < least_share * BLOCK && best / BLOCK > MIN_SHARE * BLOCK) {
        found = {};
        for (int i = 0; i < BLOCK; ++i) {
            if (is_like(colors[best % BLOCK], colors[i])) found = axpy(1.0f / (best / BLOCK), colors[i], found);
        }
    }
    out[0] = found.r, out[1] = found.g, out[2] = found.b;
}

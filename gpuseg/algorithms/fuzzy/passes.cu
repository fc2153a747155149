constexpr int EACH = 8, SPAN = EACH * BLOCK;  // Points for a thread, and for an item.
constexpr float LEAST_COST = 1e-12f, FAR = 1e37f;

__device__ inline float power(float base, float exponent) {
    return exponent == 1 ? base : exponent == 2 ? base * base : powf(base, exponent);
}

// The costs of this thread's points for one centre.
__device__ inline void find_costs(const float* points, i64 plane, int channels, const float* centre,
                                  const float* offsets, float (&costs)[EACH]) {
#pragma unroll
    for (int i = 0; i < EACH; ++i) costs[i] = LEAST_COST + (offsets ? offsets[i * BLOCK] : 0);
    for (int c = 0; c < channels; ++c) {
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
            float step = points[c * plane + i * BLOCK] - centre[c];
            costs[i] += step * step;
        }
    }
}

// An item is one span of points in one run. Costs are recomputed rather than stored, so that any
// number of clusters fits the registers.
__global__ void fuzzy_pass(i64 count, const float* points, const u8* counted, i64 plane,
                           int channels, const float* offsets, i64 offset_plane,
                           const float* all_centres, int clusters, float m, const float* pushes,
                           float half_exponent, float* sums, int* labels, float* memberships) {
    i64 run = blockIdx.x / (plane / SPAN), first = blockIdx.x % (plane / SPAN) * SPAN + threadIdx.x;
    const float* centres = all_centres + run * clusters * channels;
    points += first;
    float costs[EACH], least[EACH], second[EACH], scale[EACH], inverse = 1 / (m - 1);
    int nearest[EACH], runner_up[EACH];
#pragma unroll
    for (int i = 0; i < EACH; ++i) least[i] = second[i] = FAR, scale[i] = nearest[i] = runner_up[i] = 0;
    for (int stage = 0; stage < 2; ++stage) {
        for (int k = 0; k < clusters; ++k) {
            const float* own = offsets ? offsets + k * offset_plane + first : nullptr;
            find_costs(points, plane, channels, centres + k * channels, own, costs);
#pragma unroll
            for (int i = 0; i < EACH; ++i) {
                if (stage) {
                    scale[i] += power(least[i] / costs[i], inverse);
                } else if (costs[i] < least[i]) {
                    second[i] = least[i], runner_up[i] = nearest[i];
                    least[i] = costs[i], nearest[i] = k;
                } else if (costs[i] < second[i]) {
                    second[i] = costs[i], runner_up[i] = k;
                }
            }
        }
    }
    float doubt[EACH], total_doubt = 0, total_cost = 0, push = pushes[run];
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        bool counts = counted[first + i * BLOCK];
        scale[i] = counts / scale[i];
        doubt[i] = counts * power(least[i] / second[i], half_exponent);
        total_doubt += doubt[i];
        if (!counts) nearest[i] = -1;
        if (labels) labels[first + i * BLOCK] = nearest[i];
    }

    float* out = sums + (i64)blockIdx.x * (clusters + 1) * (channels + 2);
    for (int k = 0; k < clusters; ++k, out += channels + 2) {
        const float* own = offsets ? offsets + k * offset_plane + first : nullptr;
        find_costs(points, plane, channels, centres + k * channels, own, costs);
        float weights[EACH], size = 0, members = 0;
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
            float membership = power(least[i] / costs[i], inverse) * scale[i];
            if (memberships) memberships[k * plane + first + i * BLOCK] = membership;
            weights[i] = power(membership, m);
            total_cost += weights[i] * costs[i];
            int sign = nearest[i] == k ? 1 : runner_up[i] == k ? -1 : 0;
            if (push) weights[i] += sign * push * doubt[i] / costs[i];
            size += fabsf(weights[i]), members += nearest[i] == k;
        }
        for (int c = 0; c < channels + 2; ++c) {
            float sum = c < channels ? 0 : c == channels ? size : members;
            if (c < channels) {
#pragma unroll
                for (int i = 0; i < EACH; ++i) {
                    sum += weights[i] * (points[c * plane + i * BLOCK] - centres[k * channels + c]);
                }
            }
            sum = block_sum(sum);
            if (threadIdx.x == 0) out[c] = sum;
        }
    }
    total_cost = block_sum(total_cost), total_doubt = block_sum(total_doubt);
    for (int c = 0; c < channels + 2 && threadIdx.x == 0; ++c) {
        out[c] = c == 0 ? total_cost : c == 1 ? total_doubt : 0;
    }
}

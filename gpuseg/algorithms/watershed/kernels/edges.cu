#include "../../../imaging/grid.cuh"

__device__ inline u32 sortable(float value) {
    int bits = __float_as_int(value + 0.0f);
    return bits ^ (bits >> 31 | 0x80000000);
}

__global__ void weigh_edges(i64 count, const float* values, int channels, bool is_elevation, const bool* mask,
                            const bool* is_seed, Shape shape, const i64* offsets,
                            const float* gains, int directions, u32* weights, u32* levels) {
    i64 p = item();
    if (p >= count) return;
    bool is_source = is_seed ? is_seed[p] : !mask || mask[p];
    levels[p] = is_source ? sortable(is_elevation ? values[p] : 0) : ~0u;
    for (int d = 0; d < directions; ++d) {
        i64 q = neighbor(shape, {(int)offsets[3 * d], (int)offsets[3 * d + 1], (int)offsets[3 * d + 2]}, p);
        bool exists = q >= 0 && (!mask || (mask[p] && mask[q]));
        float weight = 0;
        for (int c = 0; c < channels && exists; ++c) {
            float one = values[p * channels + c], other = values[q * channels + c];
            weight = is_elevation ? fmaxf(one, other) : weight + (one - other) * (one - other);
        }
        weights[d * count + p] = exists ? sortable(is_elevation ? weight : gains[d] * weight) : ~0u;
    }
}

__global__ void link_to_lowest(i64 count, const u32* weights, const u32* levels, const bool* is_seed,
                               const i64* steps, int directions, u32* links, u64* distances) {
    i64 p = item();
    if (p >= count) return;
    u32 lowest = levels[p], found = 0;
    for (int link = 0; link < 2 * directions && !is_seed[p] && levels[p] != ~0u; ++link) {
        i64 q = p + steps[link];
        if (q < 0 || q >= count || weights[link / 2 * count + (link % 2 ? q : p)] > levels[p]) continue;
        if (levels[q] < lowest) lowest = levels[q], found = 0;
        if (levels[q] == lowest) found |= 1u << link;
    }
    links[p] = found;
    distances[p] = is_seed[p] ? 0 : lowest < levels[p] ? lowest : ~0ULL;
}

__global__ void choose_parents(i64 count, const u32* links, const u64* distances, const i64* steps,
                               const u64* lengths, int* parent) {
    i64 p = item(), chosen = p;
    if (p >= count) return;
    u64 nearest = ~0ULL;
    for (int link = 0; links[p] >> link; ++link) {
        if (!(links[p] >> link & 1)) continue;
        u64 distance = distances[p + steps[link]] + lengths[link];
        if (distance < nearest) nearest = distance, chosen = p + steps[link];
    }
    parent[p] = chosen;
}

__global__ void raise_levels(i64 count, const float* heights, float depth, const u32* floors, u32* levels) {
    i64 p = item();
    if (p < count) levels[p] = floors[p] == ~0u ? ~0u : max(sortable(heights[p] + depth), floors[p] + 1);
}

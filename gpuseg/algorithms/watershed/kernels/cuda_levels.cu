#include "../../../segments/boruvka.cuh"

// Lists the edges by number, and starts each node as a root. Node 0's key is below every edge's, so
// it takes none. Without `is_seed`, each pixel has one more edge, to node 0, that weighs its level.
__global__ void list_edges(i64 count, const u32* weights, const i64* steps, int directions, const bool* is_seed,
                           const u32* levels, int* list, int* counts, int* up, u8* level, u64* odd, u64* even) {
    i64 p = item();
    if (p >= count) return;
    if (p == 0) counts[EDGES] = (directions + !is_seed) * count, counts[LEVELS] = up[0] = level[0] = 0, odd[0] = even[0] = 1;
    int own = is_seed && is_seed[p] ? 0 : 1 + p;
    u64 least = ~0ULL;
    for (int d = 0; d < directions; ++d) {
        i64 edge = d * count + p, q = weights[edge] == ~0u ? p : p + steps[d], from = p - steps[d];
        int other = is_seed && is_seed[q] ? 0 : 1 + q;
        u64 key = (u64)weights[edge] << 32 | (edge + 1);
        ((Edge*)list)[edge] = {own, other, own == other ? 0 : key};
        least = min(least, key);
        if (0 <= from && from < count) least = min(least, (u64)weights[d * count + from] << 32 | (d * count + from + 1));
    }
    if (!is_seed) {
        i64 edge = directions * count + p;
        u64 key = (u64)levels[p] << 32 | (edge + 1);
        ((Edge*)list)[edge] = {own, 0, levels[p] == ~0u ? 0 : key};
        least = min(least, key);
    }
    up[1 + p] = 1 + p, level[1 + p] = 0, odd[1 + p] = least;
}

// A pixel's level is the greatest weight among the hooks on the way to node 0. Any other root's is
// unset. The weights only fall along one level's chain, so skipping its nodes changes nothing.
__global__ void read_levels(i64 count, const int* up, const u8* level, const u64* odd, const u64* even,
                            const bool* is_seed, u32* levels) {
    if (item() >= count || (is_seed && is_seed[item()])) return;
    u32 greatest = 0;
    int node = 1 + item();
    for (; level[node]; node = up[node]) greatest = max(greatest, (u32)(hook_of(node, level, odd, even) >> 32));
    if (node == 0) levels[item()] = greatest;
}

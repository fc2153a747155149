// The threshold of a component of `size` pixels whose last merge had this rank, if it has merged.
__device__ float threshold_after(int rank, int size, float initial, const double* weights,
                                 double k) {
    return rank == NONE ? initial : (float)(weights[rank] + k / size);
}

// `stop` gets the rank of the first join to each owner that is refused or rests on a refusal.
__global__ void test_joins(i64 count, const int* owner, const int* time, const int* total,
                           const int* last, const int* before, const int* previous,
                           const float* threshold, const double* weights, double k,
                           float* own_threshold, float* owner_threshold, int* stop) {
    i64 node = item();
    if (node >= count) return;
    float own = threshold_after(last[node], total[node], threshold[node], weights, k);
    own_threshold[node] = own;
    if (owner[node] < 0) return;
    float owners = threshold_after(previous[node], before[node], threshold[owner[node]], weights, k);
    owner_threshold[node] = owners;
    if (weights[time[node]] < fminf(own, owners)) return;
    // The first thread to stop an owner also fails that owner's own join.
    while (owner[node] >= 0 && atomicMin(stop + owner[node], time[node]) == NONE) node = owner[node];
}

__device__ bool is_committed(i64 node, const int* owner, const int* time, const int* stop) {
    return owner[node] >= 0 && time[node] < stop[owner[node]];
}

// Gives each surviving root its state after its last committed join. It stays live if its next
// edge is under its threshold. A stopped owner's state is known to the joiner that stopped it.
__global__ void settle(i64 count, const int* owner, const int* time, const int* stop,
                       const int* total, const float* own_threshold, const int* before,
                       const float* owner_threshold, const double* weights, int* size,
                       float* threshold, int* is_live) {
    i64 node = item();
    if (node >= count || is_committed(node, owner, time, stop)) return;
    int host = owner[node];
    if (stop[node] == NONE) {
        size[node] = total[node];
        threshold[node] = own_threshold[node];
        is_live[node] = host >= 0 && weights[time[node]] < own_threshold[node];
    }
    if (host >= 0 && stop[host] == time[node]) {
        size[host] = before[node];
        threshold[host] = owner_threshold[node];
        is_live[host] = weights[time[node]] < owner_threshold[node];
    }
}

__global__ void commit(i64 count, const int* owner, const int* time, const int* stop,
                       const int* pixel, const int* size, const float* threshold,
                       const int* is_live, const int* ordinal, int* pixel_parent, int* pixel_size,
                       int* node_of, int* next_pixel, int* next_size, float* next_threshold) {
    i64 node = item();
    if (node >= count) return;
    i64 root = node;
    while (is_committed(root, owner, time, stop)) root = owner[root];
    int next = is_live[root] ? ordinal[root] - 1 : -1;
    node_of[node] = next;
    pixel_parent[pixel[node]] = pixel[root];
    if (root != node) return;
    pixel_size[pixel[node]] = size[node];
    if (next < 0) return;
    next_pixel[next] = pixel[node];
    next_size[next] = size[node];
    next_threshold[next] = threshold[node];
}

// The forest is at most one step deep per round.
__global__ void name_components(i64 count, const int* parent, const int* ordinal, int* components) {
    i64 pixel = item();
    if (pixel >= count) return;
    int root = parent[pixel];
    while (parent[root] != root) root = parent[root];
    components[pixel] = ordinal[root] - 1;
}

__global__ void unite_small(i64 count, const int* time, const int* total, const int* before,
                            int min_size, const int* a, const int* b, const int* rank,
                            int edge_count, int* parent) {
    i64 node = item();
    if (node >= count || time[node] == NONE || min(total[node], before[node]) >= min_size) return;
    int low = 0, high = edge_count - 1;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (rank[middle] < time[node]) low = middle + 1;
        else high = middle;
    }
    unite(parent, a[low], b[low]);
}

__global__ void move_to_roots(i64 count, int* parent, int* components) {
    i64 pixel = item();
    if (pixel < count) components[pixel] = find_root(parent, components[pixel]);
}

// Sums weight * (x[other] - x[node]) over a node's links. In this form float32 keeps eigenvalues
// near 1e-7. Without `others` the graph is a stencil: `starts` holds each direction's step.
template <typename Real>
__device__ inline Real flow_into(i64 node, i64 size, const i64* starts, int directions,
                                 const int* others, const float* weights, const Real* x, i64 columns) {
    Real own = x[node * columns], total = 0;
    if (others) {
        for (i64 link = starts[node]; link < starts[node + 1]; ++link) {
            total += weights[link] * (x[others[link] * columns] - own);
        }
        return total;
    }
    for (int d = 0; d < directions; ++d) {
        i64 after = node + starts[d], before = node - starts[d];
        if (after < size) total += weights[d * size + node] * (x[after * columns] - own);
        if (before >= 0) total += weights[d * size + before] * (x[before * columns] - own);
    }
    return total;
}

// An item is a node, and its threads share out the columns.
__global__ void relax_nodes(i64 count, const i64* starts, int directions, const int* others,
                            const float* weights, const float* degree, const float* mass,
                            const float* x, int columns, const float* sources, const float* shifts,
                            float damping, float* out) {
    i64 node = lane_item();
    for (int c = lane(); c < columns && node < count; c += LANES) {
        i64 at = node * columns + c;
        float own = x ? x[at] : 0, total = sources ? sources[at] : 0;
        if (x) total += flow_into(node, count, starts, directions, others, weights, x + c, columns);
        if (shifts) total += shifts[c] * mass[node] * own;
        out[at] = damping ? own + total * (degree[node] > 0 ? damping / degree[node] : 0) : total;
    }
}

__global__ void flow_in_double(i64 count, const i64* starts, int directions, const int* others,
                               const float* weights, const double* x, double* out) {
    if (item() < count) out[item()] = flow_into(item(), count, starts, directions, others, weights, x, 1);
}

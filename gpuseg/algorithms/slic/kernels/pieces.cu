// A group is known by its first pixel, which `parent` gives for each of its pixels and which holds
// its `size` and `choice`. `has_joined` has an entry for each round: after an idle one, all return.

// A choice is the complement of a cost and a neighbour, so that it can start as zero.
__global__ void choose_neighbors(i64 count, const int* ids, Shape shape, const float* centers,
                                 int columns, const int* min_sizes, const int* parent,
                                 const int* size, const int* has_joined, int round, u64* choice) {
    i64 pixel = item();
    if (pixel >= count || (round && !has_joined[round - 1]) || ids[pixel] < 0) return;
    int lengths[] = {shape.width, shape.height, shape.depth}, a = parent[pixel], step = 1;
    int min_size = min_sizes[(int)pixel / (shape.width * shape.height * shape.depth)];
#pragma unroll
    for (int axis = 0; axis < 3; step *= lengths[axis++]) {
        if ((int)pixel / step % lengths[axis] + 1 == lengths[axis]) continue;
        int b = parent[pixel + step];
        if (b < 0 || a == b || min(size[a], size[b]) >= min_size) continue;
        const float *one = centers + (i64)ids[pixel] * columns, *other = centers + (i64)ids[pixel + step] * columns;
        float square = 0;
        for (int c = COLOR; c < columns; ++c) square += (one[c] - other[c]) * (one[c] - other[c]);
        u64 cost = (u64)(int)(sqrtf(square) * FIXED_POINT) << 32;
        if (size[a] < min_size) atomic_max(choice + a, ~(cost | b));
        if (size[b] < min_size) atomic_max(choice + b, ~(cost | a));
    }
}

__global__ void join_chosen(i64 count, u64* choice, int* parent, int* has_joined, int round) {
    i64 pixel = item();
    if (pixel >= count || (round && !has_joined[round - 1]) || !choice[pixel]) return;
    unite(parent, (int)pixel, (int)(u32)~choice[pixel]);
    choice[pixel] = 0;
    atomic_max(has_joined + round, 1);
}

__global__ void total_groups(i64 count, int* parent, int* size, const int* has_joined, int round) {
    i64 pixel = item();
    if (pixel >= count || !has_joined[round] || volatile_load(parent + pixel) < 0) return;
    int root = find_root(parent, (int)pixel);
    if (root == pixel) return;
    atomic_min(parent + pixel, root);
    if (size[pixel]) atomicAdd(size + root, size[pixel]), size[pixel] = 0;
}

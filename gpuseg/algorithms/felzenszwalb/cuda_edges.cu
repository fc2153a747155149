// One thread per pixel, all its directions. An edge that does not exist weighs -1.
__global__ void weigh_edges(i64 count, const double* features, int channels, const bool* mask,
                            int depth, int height, int width, const i64* offsets, int directions,
                            const double* gains, double* weights) {
    i64 pixel = item();
    if (pixel >= count) return;
    int row = (int)pixel / width;
    int x = (int)pixel - row * width, y = row % height, z = row / height;
    for (int direction = 0; direction < directions; ++direction) {
        const i64* offset = offsets + 3 * direction;
        i64 to_z = z + offset[0], to_y = y + offset[1], to_x = x + offset[2];
        i64 other = (to_z * height + to_y) * width + to_x;
        bool inside = to_z < depth && 0 <= to_y && to_y < height && 0 <= to_x && to_x < width;
        double weight = -1;
        if (inside && (!mask || (mask[pixel] && mask[other]))) {
            double total = 0;
            for (int c = 0; c < channels; ++c) {
                double gap = features[pixel * channels + c] - features[other * channels + c];
                total += gap * gap;
            }
            weight = sqrt(total) * gains[direction];
        }
        weights[direction * count + pixel] = weight;
    }
}

__global__ void find_ends(i64 count, const i64* order, int pixel_count, const i64* steps, int* a,
                          int* b) {
    i64 rank = item();
    if (rank >= count) return;
    int edge = (int)order[rank], pixel = edge % pixel_count;
    a[rank] = pixel;
    b[rank] = (int)(pixel + steps[edge / pixel_count]);
}

__global__ void mark_edges(i64 count, const int* a, const int* b, const int* node_of,
                           const bool* wanted, int* keep) {
    i64 edge = item();
    if (edge >= count) return;
    int u = node_of[a[edge]], v = node_of[b[edge]];
    keep[edge] = u != v && u >= 0 && v >= 0 && (!wanted || wanted[u] || wanted[v]);
}

__global__ void move_edges(i64 count, const int* a, const int* b, const int* rank,
                           const int* node_of, const int* kept_so_far, int* new_a, int* new_b,
                           int* new_rank) {
    i64 edge = item();
    if (edge >= count) return;
    int slot = edge == 0 ? 0 : kept_so_far[edge - 1];
    if (kept_so_far[edge] == slot) return;
    new_a[slot] = node_of[a[edge]];
    new_b[slot] = node_of[b[edge]];
    new_rank[slot] = rank[edge];
}

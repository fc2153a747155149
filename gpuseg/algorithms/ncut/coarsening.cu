constexpr int TILE = 4;

// Unites each pixel with its neighbour (dy, dx) away, if that is in its tile and strongly linked.
__global__ void unite_strong(i64 count, const float* weights, const float* strongest, int width,
                             int dy, int dx, int* parent) {
    i64 pixel = item(), y = pixel / width % TILE + dy, x = pixel % width % TILE + dx;
    if (pixel >= count || y >= TILE || x >= TILE || weights[pixel] == 0) return;
    i64 other = pixel + (i64)dy * width + dx;
    if (2 * weights[pixel] >= fmaxf(strongest[pixel], strongest[other])) {
        unite(parent, (int)pixel, (int)other);
    }
}

__global__ void choose_partners(i64 count, const i64* starts, const int* others,
                                const float* weights, const float* mass, int* partners,
                                float* strengths) {
    i64 node = item();
    if (node >= count) return;
    float best = 0;
    int partner = node;
    for (i64 link = starts[node]; link < starts[node + 1]; ++link) {
        int other = others[link];
        float strength = weights[link];
        strength *= 1 + ((((u32)node + other) * 2654435761u + (u32)node * other * 40503u) >> 22) / 4096.0f;
        if (strength > best) best = strength, partner = other;
    }
    partners[node] = partner, strengths[node] = best ? best / mass[node] : 0;
}

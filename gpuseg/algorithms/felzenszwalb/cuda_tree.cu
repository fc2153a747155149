__global__ void find_lightest(i64 count, const int* a, const int* b, int* lightest) {
    i64 edge = item();
    if (edge >= count) return;
    lower(lightest + a[edge], (int)edge);
    lower(lightest + b[edge], (int)edge);
}

// Of two nodes that chose each other, the smaller stays a root.
__global__ void hook(i64 count, const int* a, const int* b, const int* rank, const int* lightest,
                     int current, int* up, int* time, int* level) {
    i64 node = item();
    if (node >= count || lightest[node] == NONE) return;
    int edge = lightest[node];
    int other = a[edge] == node ? b[edge] : a[edge];
    if (lightest[other] == edge && node < other) return;
    up[node] = other;
    time[node] = rank[edge];
    level[node] = current;
}

// Each thread publishes its progress, so threads behind it skip ahead.
__global__ void jump_to_roots(i64 count, const int* level, int current, int* up) {
    i64 node = item();
    if (node >= count || level[node] != current) return;
    int at = peek(up + node);
    for (int next = peek(up + at); next != at; next = peek(up + at)) {
        at = next;
        poke(up + node, at);
    }
}

// The owner is the first ancestor that is still a root when the node joins.
__global__ void find_owners(i64 count, const int* up, const int* time, int* owner, i64* keys) {
    i64 node = item();
    if (node >= count) return;
    int at = -1;
    if (time[node] != NONE) {
        at = up[node];
        while (time[at] < time[node]) at = up[at];
    }
    owner[node] = at;
    keys[node] = (i64)(at + 1) << 32 | time[node];
}

__global__ void add_to_owners(i64 count, const int* owner, const int* level, int current,
                              int* total) {
    i64 node = item();
    if (node < count && level[node] == current) atomicAdd(total + owner[node], total[node]);
}

// `earlier` gets the running total at the start of each owner's run of joins.
__global__ void link_joins(i64 count, const i64* order, const int* owner, const int* time,
                           const i64* running, i64* earlier, int* previous, int* last) {
    i64 join = item();
    if (join >= count) return;
    i64 node = order[join];
    int host = owner[node];
    if (host < 0) return;
    // Nodes without an owner sort first, so `join` is above 0 here.
    if (owner[order[join - 1]] == host) previous[node] = time[order[join - 1]];
    else earlier[host] = running[join - 1];
    if (join + 1 == count || owner[order[join + 1]] != host) last[host] = time[node];
}

__global__ void size_joins(i64 count, const i64* order, const int* owner, const int* size,
                           const i64* running, const i64* earlier, int* before) {
    i64 join = item();
    if (join >= count) return;
    i64 node = order[join];
    int host = owner[node];
    if (host >= 0) before[node] = size[host] + (int)(running[join - 1] - earlier[host]);
}

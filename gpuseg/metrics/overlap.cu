// Marks the last pixel of each run along which neither id changes.
__global__ void mark_run_ends(i64 count, const int* a, const int* b, bool* is_end) {
    i64 i = item();
    if (i < count) is_end[i] = a[i] != a[i + 1] || b[i] != b[i + 1];
}

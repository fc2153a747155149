// The axis has `length` positions in the source and `rows` in the target, `stride` values apart.
__global__ void combine_along(i64 count, const float* source, i64 length, i64 stride, const int* firsts,
                              const float* taps, i64 rows, i64 width, float* target) {
    i64 i = item();
    if (i >= count) return;
    i64 row = i / stride % rows, line = i / stride / rows;
    const float* values = source + (line * length + firsts[row]) * stride + i % stride;
    float total = 0;
    for (i64 tap = 0; tap < width; ++tap) total += values[tap * stride] * taps[row * width + tap];
    target[i] = total;
}

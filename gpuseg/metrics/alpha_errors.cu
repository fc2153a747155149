// A block takes a run of pixels. It gives the sum of their errors, and how many it scored.
template <typename Pixel, typename Value, typename Gray>
__global__ void sum_errors(i64 count, const Pixel* ours, float our_white, const Value* theirs, float white,
                           i64 size, const Gray* gray, float low, float high, const bool* valid, bool is_squared,
                           float* sums) {
    i64 run = blockIdx.x;
    float errors = 0, scored = 0;
    for (i64 p = run * RUN + threadIdx.x; p < size && p < (run + 1) * RUN; p += BLOCK) {
        if ((float)gray[p] <= low || (float)gray[p] >= high || (valid && !valid[p])) continue;
        float error = fabsf(clamp((float)ours[p] / our_white) - clamp((float)theirs[p] / white));
        errors += is_squared ? error * error : error;
        scored += 1;
    }
    errors = block_sum(errors), scored = block_sum(scored);
    if (threadIdx.x == 0) sums[2 * run] = errors, sums[2 * run + 1] = scored;
}

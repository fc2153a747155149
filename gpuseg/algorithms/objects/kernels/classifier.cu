#include "../../perceptron.cuh"
#include "windows.cuh"

__device__ inline void jet(const float* plane, Shape shape, i64 row, int x, int scale, float* inputs) {
    Window around = window(plane, shape, row, x, 1 << max(scale - 1, 0));
    const auto &upper = around.at[0], &lower = around.at[2];
    float left = around.at[1][0], value = around.at[1][1], right = around.at[1][2];
    float dx = right - left, dy = lower[1] - upper[1];
    float dxx = (left - value) + (right - value), dyy = (upper[1] - value) + (lower[1] - value);
    float dxy = ((lower[2] - lower[0]) - (upper[2] - upper[0])) * 0.25f;
    float mean = (dxx + dyy) * 0.5f, half = (dxx - dyy) * 0.5f;
    float spread = sqrtf(half * half + dxy * dxy), squared = dx * dx + dy * dy;
    inputs[0] = value;
    inputs[1] = sqrtf(squared);
    inputs[2] = mean - spread;
    inputs[3] = mean + spread;
    inputs[4] = mean + (half * (dx * dx - dy * dy) + 2 * dxy * dx * dy) / (squared + TINY);
}

__device__ inline void describe(const float* planes, Shape shape, i64 size, i64 row, int x, float (&inputs)[INPUTS]) {
    constexpr int first = SCALES * JET, lows = first + 2, highs = lows + RANGES;
    i64 at = row * shape.width + x;
#pragma unroll
    for (int scale = 0; scale < SCALES; ++scale) jet(planes + (MEANS + scale) * size, shape, row, x, scale, inputs + scale * JET);
    inputs[first] = planes[at];
#pragma unroll
    for (int i = 1; i <= LEVELS; ++i) inputs[first + i] = planes[(WIDEST + i - 1) * size + at];
    float contrast = FLOOR;
#pragma unroll
    for (int i = 0; i < RANGES; ++i) contrast += (inputs[highs + i] - inputs[lows + i]) * (0.5f / (1 << i));
    float level = (inputs[lows + 1] + inputs[highs + 1]) * 0.5f, gain = 1 / contrast;
#pragma unroll
    for (int i = 0; i < first + LEVELS; ++i) {
        float value = i >= first || i % JET == 0 ? inputs[i] - level : inputs[i];
        inputs[i] = fminf(fmaxf(value * gain, -4.0f), 4.0f);
    }
    inputs[first + LEVELS] = log2f(fminf(inputs[first + LEVELS] * gain, 1) + 1 / CEILING);
    inputs[first + LEVELS + 1] = log2f(fminf(contrast, CEILING));
}

template <int Count> __device__ inline void keep(const float (&inputs)[Count], i64 size, float* record) {
#pragma unroll
    for (int i = 0; i < Count; ++i) record[i * size] = inputs[i];
}

__global__ void classify_pixels(i64 count, const float* planes, const float* context, Shape shape,
                                const float* weights, int stride, int wanted, float* out, float* record) {
    i64 parts = (shape.width - 1) / LANES + 1, row = lane_item() / parts;
    int x = lane_item() % parts * LANES + lane();
    if (lane_item() >= count || x >= shape.width) return;
    i64 size = (i64)shape.depth * shape.height * shape.width, at = row * shape.width + x;
    if (row % stride || (context && !(context[size + at] > SURE))) {
        for (int i = 0; i < wanted; ++i) out[i * size + at] = 0;
        return;
    }

    i64 input_count = context ? INPUTS + CONTEXT_INPUTS : INPUTS;
    float inputs[INPUTS], first[FIRST], second[SECOND], outputs[OUTPUTS];
    describe(planes, shape, size, row, x, inputs);
    if (record) keep(inputs, size, record + at);
    set_biases(weights + input_count * FIRST, first);
    add_layer<INPUTS>(weights, FIRST, inputs, first);
#pragma unroll 1
    for (i64 i = 0; i < MAPS * CONTEXT_SCALES && context; ++i) {
        float values[JET];
        jet(context + i * size, shape, row, x, i % CONTEXT_SCALES, values);
        if (record) keep(values, size, record + (INPUTS + i * JET) * size + at);
        add_layer<JET>(weights + (INPUTS + i * JET) * FIRST, FIRST, values, first);
    }
    weights += (input_count + 1) * FIRST;
    rectify(first);
    set_biases(weights + (i64)FIRST * SECOND, second);
    add_layer<FIRST>(weights, SECOND, first, second);
    weights += (FIRST + 1LL) * SECOND;
    rectify(second);
    set_biases(weights + (i64)SECOND * OUTPUTS, outputs);
    add_layer<SECOND>(weights, OUTPUTS, second, outputs);
#pragma unroll
    for (int i = 0; i < OUTPUTS; ++i) {
        if (i < wanted) out[i * size + at] = 1 / (1 + portable_exp2(outputs[i] * -LOG2_E));
    }
}

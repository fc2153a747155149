// Adds `inputs` times their rows of `weights`, which have `pitch` units, to `outputs`.
template <int Inputs, int Outputs>
__device__ inline void add_layer(const float* weights, i64 pitch, const float* inputs, float (&outputs)[Outputs]) {
#pragma unroll
    for (int i = 0; i < Inputs; ++i) {
#pragma unroll
        for (int unit = 0; unit < Outputs; ++unit) outputs[unit] += weights[i * pitch + unit] * inputs[i];
    }
}

template <int Units> __device__ inline void set_biases(const float* biases, float (&outputs)[Units]) {
#pragma unroll
    for (int unit = 0; unit < Units; ++unit) outputs[unit] = biases[unit];
}

template <int Units> __device__ inline void rectify(float (&values)[Units]) {
#pragma unroll
    for (int unit = 0; unit < Units; ++unit) values[unit] = fmaxf(values[unit], 0);
}

template <typename Pixel, typename Real>
__global__ void rescale(i64 count, const Pixel* pixels, double low, double gain, Real* out) {
    i64 i = item();
    if (i < count) out[i] = (Real)(((double)pixels[i] - low) * gain);
}

template <typename Pixel>
__global__ void rescale_to_planes(i64 count, const Pixel* pixels, int channels, double low,
                                  double gain, i64 plane, float* out) {
    i64 i = item();
    if (i >= count) return;
    for (int c = 0; c < channels; ++c)
        out[c * plane + i] = (float)(((double)pixels[i * channels + c] - low) * gain);
}

template <typename T> __device__ T linear(T value) {
    return value > T(0.04045) ? pow((value + T(0.055)) / T(1.055), T(2.4)) : value / T(12.92);
}

template <typename T> __device__ T response(T value) {
    return value > T(0.008856) ? cbrt(value) : T(7.787) * value + T(16.0 / 116.0);
}

// In place. One channel is grey and becomes L.
template <typename Real>
__global__ void srgb_to_lab(i64 count, Real* values, int channels) {
    i64 pixel = item();
    if (pixel >= count) return;
    Real* at = values + pixel * channels;
    if (channels == 1) {
        at[0] = Real(1.16) * response(linear(at[0])) - Real(0.16);
        return;
    }
    Real r = linear(at[0]), g = linear(at[1]), b = linear(at[2]);
    Real x = response((Real(0.412453) * r + Real(0.357580) * g + Real(0.180423) * b) / Real(0.95047));
    Real y = response(Real(0.212671) * r + Real(0.715160) * g + Real(0.072169) * b);
    Real z = response((Real(0.019334) * r + Real(0.119193) * g + Real(0.950227) * b) / Real(1.08883));
    at[0] = Real(1.16) * y - Real(0.16);
    at[1] = 5 * (x - y);
    at[2] = 2 * (y - z);
}

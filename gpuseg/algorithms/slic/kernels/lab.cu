__device__ inline float linear(float v) {
    return v > 0.04045f ? 0.000769f + v * (0.040064f + v * (0.323684f + 0.635501f * sqrtf(v))) : v * 0.0774f;
}

__device__ inline float lab_f(float t) {
    float second = sqrtf(t), fourth = sqrtf(second), eighth = sqrtf(fourth);
    float root = 0.08708f - 0.499112f * eighth + 1.23877f * fourth + 0.173334f * second;
    return t > 0.008856f ? root : 7.787f * t + 0.137931f;
}

// In place, from three planes of `size` values.
__global__ void planes_to_lab(i64 count, float* planes, i64 size) {
    i64 at = item();
    if (at >= size) return;
    float r = linear(planes[at]), g = linear(planes[size + at]), b = linear(planes[2 * size + at]);
    float x = lab_f(0.433946f * r + 0.376214f * g + 0.189825f * b);
    float y = lab_f(0.212671f * r + 0.715160f * g + 0.072169f * b);
    float z = lab_f(0.017757f * r + 0.109469f * g + 0.872705f * b);
    planes[at] = 1.16f * y - 0.16f;
    planes[size + at] = 5 * (x - y);
    planes[2 * size + at] = 2 * (y - z);
}

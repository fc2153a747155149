// Put in front of every .cu file. NVRTC has no standard headers.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int BLOCK = 256;  // Threads per block in every launch.
constexpr int NONE = 0x7fffffff;  // Above every pixel, node and edge number.

// The item this thread works on. The last block has items at and beyond `count`.
__device__ inline i64 item() { return (i64)blockIdx.x * BLOCK + threadIdx.x; }

// In a lane twin, `LANES` neighbouring threads share an item.
constexpr int LANES = 16;
__device__ inline i64 lane_item() { return item() / LANES; }
__device__ inline int lane() { return threadIdx.x % LANES; }

// The sum over the block, in a fixed order. Every thread must call it; thread 0 gets the answer.
template <typename T> __device__ inline T block_sum(T value) {
    __shared__ T of_warps[BLOCK / 32];
    for (int step = 16; step; step /= 2) value += __shfl_down_sync(0xffffffff, value, step);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    for (int warp = 1; warp < BLOCK / 32 && threadIdx.x == 0; ++warp) value += of_warps[warp];
    return value;
}

// Limits to 0..1. NaN becomes 0.
__device__ inline float clamp(float value) { return fminf(fmaxf(value, 0.0f), 1.0f); }

// Access to a value that other threads of the same launch may be writing.
template <typename T> __device__ inline T peek(const T* at) { return *(const volatile T*)at; }
template <typename T> __device__ inline void poke(T* at, T value) { *(volatile T*)at = value; }

// atomicMin and atomicMax, skipped when they cannot win: most lose on a contended address.
template <typename T> __device__ inline void lower(T* at, T value) {
    if (value < peek(at)) atomicMin(at, value);
}
template <typename T> __device__ inline void lift(T* at, T value) {
    if (value > peek(at)) atomicMax(at, value);
}

// Lock-free union-find. A set's root is its smallest member, so parents only decrease.
__device__ inline int find_root(int* parent, int node) {
    for (int above = peek(parent + node); above != node; above = peek(parent + node)) {
        int higher = peek(parent + above);
        if (higher != above) atomicMin(parent + node, higher);
        node = higher;
    }
    return node;
}

__device__ inline void unite(int* parent, int a, int b) {
    while (true) {
        a = find_root(parent, a);
        b = find_root(parent, b);
        if (a == b || atomicCAS(parent + max(a, b), max(a, b), min(a, b)) == max(a, b)) return;
    }
}

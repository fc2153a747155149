#include "../../kernels/levels.cuh"
#include "../../kernels/algebra.cuh"

__global__ void build_stencils(i64 count, const int* items, const int* cells, const float* color,
                               const u8* state, Geometry level, const float* estimates, float* stencils) {
    if (lane_item() >= count || items[lane_item()] < 0) return;
    int pitch = level.pitch;
    i64 source = items[lane_item()];
    i64 at = own_pixel(cells[source], pitch);
    Color center = color_at(color, level.plane, at);
    float taps[TAPS] = {};
#pragma unroll
    for (int window = 0; window < 9; ++window) {
        i64 corner = at + (i64)(window / 3 - REACH) * pitch + window % 3 - REACH;
        float members = 0, steepest = 1;
        Color sum = {};
        Symmetric s = {};
        for (int i = 0; i < 9; ++i) {
            i64 other = corner + i / 3 * pitch + i % 3;
            if (state[other] == OUTSIDE) continue;
            Color c = minus(color_at(color, level.plane, other), center);
            members += 1;
            steepest = fmaxf(steepest, dot(c, c) * (1.0f / 3));
            sum = axpy(1, c, sum);
            s = {s.rr + c.r * c.r, s.rg + c.r * c.g, s.rb + c.r * c.b,
                 s.gg + c.g * c.g, s.gb + c.g * c.b, s.bb + c.b * c.b};
        }
        float share = 1 / fmaxf(members, 1);
        Color mean = axpy(share, sum, {});
        Factored scatter =
            ldl({s.rr - sum.r * mean.r, s.rg - sum.r * mean.g, s.rb - sum.r * mean.b,
                 s.gg - sum.g * mean.g, s.gb - sum.g * mean.b, s.bb - sum.b * mean.b},
                EPSILON * (steepest * steepest) * (steepest * steepest));
        Color own = forward_substitute(scatter, mean);
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            i64 other = corner + i / 3 * pitch + i % 3;
            if (state[other] == OUTSIDE) continue;
            Color c = minus(minus(color_at(color, level.plane, other), center), mean);
            float affinity = share - inner(scatter, own, forward_substitute(scatter, c));
            taps[(window / 3 + i / 3) * SPAN + window % 3 + i % 3] += affinity;
        }
    }
    bool is_unknown = state[at] == UNKNOWN;
    const float* estimate =
        estimates && is_unknown ? estimates + source * CELL_VALUES + lane() : nullptr;
    float confidence = estimate ? estimate[CONFIDENCE] : 0;
    taps[CENTER] = 0;
    float bound = confidence + MIN_BOUND;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) bound += taps[tap] + fabsf(taps[tap]);
    taps[CENTER] = confidence;
    float* out = stencils + lane_item() * STENCIL_VALUES + lane();
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) out[tap * LANES] = taps[tap] * (is_unknown / bound);
    out[TAPS * LANES] = estimate ? estimate[TARGET] : 0;
}

// A block takes several steps for one patch, in shared memory. Its region is the patch and a halo,
// whose values go wrong from the outside in, by REACH pixels a step, and just miss the patch.
constexpr int REGION = PATCH + 2 * HALO;
constexpr int HELD = REGION + 2 * REACH;
constexpr int CELLS_ACROSS = REGION / CELL;
constexpr int ROWS_AT_ONCE = BLOCK / REGION;
constexpr int EACH = REGION / ROWS_AT_ONCE;  // A thread's pixels.

// An item is a pixel, which is copied from `now` to `next`, and also one of the `cells`. An active
// cell gets its number in `items`, and that plus one in `slots`. `patches` gets the count of those
// that hold any, then each of them once, and after room for all, whether each is listed.
__global__ void index_cells(i64 count, const int* cells, int cell_count, const bool* is_active, int pitch,
                            int max_patches, const float* now, float* next, int* items, int* slots, int* patches) {
    if (item() < count) next[item()] = now[item()];
    if (item() >= cell_count) return;
    items[item()] = cells[item()] >= 0 && (!is_active || is_active[item()]) ? item() : -1;
    if (items[item()] < 0) return;
    int cell = cells[item()];
    int y = cell / (pitch / CELL) * CELL, x = cell % (pitch / CELL) * CELL;
    int patch = y / PATCH * ((pitch + PATCH - 1) / PATCH) + x / PATCH;
    slots[cell] = item() + 1;
    if (!atomicMax(patches + 1 + max_patches + patch, 1)) patches[1 + atomicAdd(patches, 1)] = patch;
}

// Reads the step before `now` from `before`, and writes the last two steps to other planes.
// `next` already holds the pixels of the inactive cells. A row of `rates` is a momentum and a gain.
__global__ void relax_patches(i64 count, const int* patches, const int* slots, const float* stencils,
                              const float* rates, Sweep sweep, const float* now, const float* before,
                              float* next, float* next_before) {
    __shared__ float held[2][HELD * HELD_PITCH];
    int rows = sweep.rows, pitch = sweep.pitch, across = (pitch + PATCH - 1) / PATCH;
    int steps = min(sweep.steps - sweep.first, STEPS_PER_LAUNCH);
    bool is_last = sweep.first + steps == sweep.steps;
    rates += 2 * sweep.first;
    for (int entry = 1 + blockIdx.x; entry <= patches[0]; entry += gridDim.x) {
        int top = patches[entry] / across * PATCH - HALO;
        int left = patches[entry] % across * PATCH - HALO;
        auto position = [=](int y, int x) {
            y += top;
            x += left;
            return 0 <= y && y < rows && 0 <= x && x < pitch ? (i64)y * pitch + x : -1;
        };
        __syncthreads();
        for (int i = threadIdx.x; i < HELD * HELD; i += BLOCK) {
            i64 at = position(i / HELD - REACH, i % HELD - REACH);
            int place = i / HELD * HELD_PITCH + i % HELD;
            held[0][place] = held[1][place] = at < 0 ? 0 : now[at];
        }
        // This thread has the same pixel of one cell in every other row of cells.
        int x = threadIdx.x / LANES % CELLS_ACROSS * CELL + lane() % CELL;
        int first_y = threadIdx.x / LANES / CELLS_ACROSS * CELL + lane() / CELL;
        float taps[EACH][TAPS + 1];
        float earlier[EACH];
        u32 is_active = 0;
#pragma unroll
        for (int i = 0; i < EACH; ++i) {
            int y = first_y + ROWS_AT_ONCE * i;
            i64 at = position(y, x);
            int slot = at < 0 ? 0 : slots[(i64)((top + y) / CELL) * (pitch / CELL) + (left + x) / CELL];
            const float* own = stencils + (slot - 1LL) * STENCIL_VALUES + lane();
            is_active |= (slot > 0) << i;
            earlier[i] = slot ? before[at] : 0;
#pragma unroll
            for (int tap = 0; tap <= TAPS; ++tap) taps[i][tap] = slot ? own[tap * LANES] : 0;
        }
        for (int step = 0; step < steps; ++step) {
            __syncthreads();
#pragma unroll
            for (int i = 0; i < EACH; ++i) {
                if (!(is_active >> i & 1)) continue;
                int place = (first_y + ROWS_AT_ONCE * i + REACH) * HELD_PITCH + x + REACH;
                const float* near = held[step % 2] + place;
                float own = *near;
                float residual = 0;
#pragma unroll
                for (int tap = 0; tap < TAPS; ++tap) {
                    int offset = (tap / SPAN - REACH) * HELD_PITCH + tap % SPAN - REACH;
                    float other = tap == CENTER ? taps[i][TAPS] : near[offset];
                    residual += taps[i][tap] * (other - own);
                }
                float momentum = rates[2 * step], gain = rates[2 * step + 1];
                held[1 - step % 2][place] = own + momentum * (own - earlier[i]) + gain * residual;
                earlier[i] = own;
            }
        }
#pragma unroll
        for (int i = HALO / ROWS_AT_ONCE; i < (HALO + PATCH) / ROWS_AT_ONCE; ++i) {
            if (!(is_active >> i & 1) || x < HALO || x >= HALO + PATCH) continue;
            int y = first_y + ROWS_AT_ONCE * i;
            float value = held[steps % 2][(y + REACH) * HELD_PITCH + x + REACH];
            i64 at = position(y, x);
            next[at] = is_last ? clamp(value) : value;
            next_before[at] = earlier[i];
        }
    }
}

#include "levels.cuh"
#include "algebra.cuh"

constexpr int TAPS = 25, CENTRE = 12;
constexpr float DISAGREEMENT = 0.02f, STEP_VARIANCE = 0.016f, PULL = 4e-4f, LEAST_VARIANCE = 3e-4f;
constexpr float DECIDED = 0.004f, LEAST_BOUND = 0.02f;

__global__ void take_estimates(i64 count, const int* cells, const u8* state, int pitch,
                               bool refines, float* estimates, float* alpha, bool* is_open) {
    if (lane_item() >= count) return;
    i64 at = own_pixel(cells[lane_item()], pitch);
    if (state[at] != UNKNOWN) return;
    float* own = estimates + lane_item() * 3 * LANES + lane();
    float guess = alpha[at], mean = own[0], explained = own[2 * LANES];
    if (!refines) {
        alpha[at] = mean;
        return;
    }
    float variance = own[LANES] + DISAGREEMENT * (mean - guess) * (mean - guess);
    own[LANES] = explained * PULL / (variance + LEAST_VARIANCE);
    float start = guess + (mean - guess) * explained * STEP_VARIANCE / (variance + STEP_VARIANCE);
    bool is_decided = fmaxf(mean, guess) < DECIDED || fminf(mean, guess) > 1 - DECIDED;
    alpha[at] = is_decided ? (float)(mean > 0.5f) : start;
    if (!is_decided) poke(is_open + lane_item(), true);
}

__global__ void build_stencils(i64 count, const int* items, const int* cells, const float* colour,
                               const u8* state, i64 plane, int pitch, const float* estimates,
                               float epsilon, float* stencils) {
    if (lane_item() >= count) return;
    i64 source = items[lane_item()], at = own_pixel(cells[source], pitch);
    Colour centre = colour_at(colour, plane, at);
    float taps[TAPS] = {};
#pragma unroll
    for (int window = 0; window < 9; ++window) {
        i64 corner = at + (i64)(window / 3 - 2) * pitch + window % 3 - 2;
        float members = 0;
        Colour sum = {};
        Symmetric s = {};
        for (int i = 0; i < 9; ++i) {
            i64 other = corner + i / 3 * pitch + i % 3;
            if (state[other] == OUTSIDE) continue;
            Colour c = minus(colour_at(colour, plane, other), centre);
            members += 1, sum = along(sum, 1, c);
            s.rr += c.r * c.r, s.rg += c.r * c.g, s.rb += c.r * c.b;
            s.gg += c.g * c.g, s.gb += c.g * c.b, s.bb += c.b * c.b;
        }
        float share = 1 / fmaxf(members, 1);
        Colour mean = along({}, share, sum);
        Factored f = factor({s.rr - sum.r * mean.r, s.rg - sum.r * mean.g, s.rb - sum.r * mean.b,
                             s.gg - sum.g * mean.g, s.gb - sum.g * mean.b, s.bb - sum.b * mean.b},
                            epsilon);
        Colour own = decorrelate(f, mean);
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            i64 other = corner + i / 3 * pitch + i % 3;
            if (state[other] == OUTSIDE) continue;
            Colour c = decorrelate(f, minus(minus(colour_at(colour, plane, other), centre), mean));
            taps[(window / 3 + i / 3) * 5 + window % 3 + i % 3] += share - inner(f, own, c);
        }
    }
    bool is_free = state[at] == UNKNOWN;
    const float* estimate = estimates && is_free ? estimates + source * 3 * LANES + lane() : nullptr;
    taps[CENTRE] = 0;
    float pull = estimate ? estimate[LANES] : 0, bound = pull + LEAST_BOUND;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) bound += taps[tap] + fabsf(taps[tap]);
    taps[CENTRE] = pull;
    float* out = stencils + lane_item() * (TAPS + 1) * LANES + lane();
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) out[tap * LANES] = taps[tap] * (is_free / bound);
    out[TAPS * LANES] = estimate ? estimate[0] : 0;
}

// `other` holds the step before `alpha`, and receives the step after.
__global__ void relax(i64 count, const int* cells, int pitch, const float* stencils,
                      const float* alpha, float momentum, float gain, float* other) {
    if (lane_item() >= count) return;
    i64 at = own_pixel(cells[lane_item()], pitch);
    const float* taps = stencils + lane_item() * (TAPS + 1) * LANES + lane();
    float own = alpha[at], sum = 0;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        i64 neighbour = at + (i64)(tap / 5 - 2) * pitch + tap % 5 - 2;
        sum += taps[tap * LANES] * ((tap == CENTRE ? taps[TAPS * LANES] : alpha[neighbour]) - own);
    }
    other[at] = own + momentum * (own - other[at]) + gain * sum;
}

#include "levels.cuh"

// Finds the pixel at position `at` of the planes. If there is none, it clears that position.
struct Place { bool is_inside; i64 picture, y, x; };
__device__ inline Place place_or_clear(i64 at, float* color, u8* state, Geometry level) {
    u32 row = at / level.pitch;
    i64 y = (i64)(row % level.rows) - MARGIN, x = at - (i64)row * level.pitch - MARGIN;
    if (0 <= y && y < level.height && 0 <= x && x < level.width) return {true, row / level.rows, y, x};
    state[at] = OUTSIDE;
    for (int c = 0; c < 3; ++c) color[c * level.plane + at] = 0;
    return {};
}

// An item is a position. Without `bases`, one (bands, 3) matrix for each picture, there are 3 bands.
__global__ void fill_level(i64 count, const float* values, int bands, const float* bases,
                           const u8* trimap, const bool* mask, float* color, u8* state, Geometry level) {
    i64 at = item();
    if (at >= count) return;
    auto [is_inside, picture, y, x] = place_or_clear(at, color, state, level);
    if (!is_inside) return;
    i64 pixel = (picture * level.height + y) * level.width + x;
    state[at] = mask && !mask[pixel] ? OUTSIDE : trimap ? trimap[pixel] : BACKGROUND;
    for (int c = 0; c < 3; ++c) {
        float total = bases ? 0 : values[pixel * 3 + c];
        for (int band = 0; band < bands && bases; ++band) {
            total += values[pixel * bands + band] * bases[(picture * bands + band) * 3 + c];
        }
        color[c * level.plane + at] = total;
    }
}

// An item is a position in the parent.
__global__ void halve(i64 count, const float* color, const u8* state, Geometry level, bool keeps_unknown,
                      float* parent_color, u8* parent_state, Geometry parent) {
    if (item() >= count) return;
    auto [is_inside, picture, y, x] = place_or_clear(item(), parent_color, parent_state, parent);
    if (!is_inside) return;
    i64 first = level_row(level, picture, 2 * y) * level.pitch + 2 * x + MARGIN;
    int seen = 0;  // A bit for each state.
    for (int child = 0; child < 4; ++child) seen |= 1 << state[first + child / 2 * level.pitch + child % 2];
    int side = UNKNOWN + (seen >> FOREGROUND & 1) - (seen >> BACKGROUND & 1);
    if (keeps_unknown && seen >> UNKNOWN & 1) side = UNKNOWN;
    int counted = 0;
    float sum[] = {0, 0, 0};
    for (int child = 0; child < 4; ++child) {
        i64 at = first + child / 2 * level.pitch + child % 2;
        if (side == UNKNOWN ? state[at] == OUTSIDE : state[at] != side) continue;
        ++counted;
        for (int c = 0; c < 3; ++c) sum[c] += color[c * level.plane + at];
    }
    for (int c = 0; c < 3; ++c) parent_color[c * parent.plane + item()] = sum[c] / max(counted, 1);
    parent_state[item()] = counted ? side : OUTSIDE;
}

// An item is a cell. It is marked if it has an unknown pixel.
__global__ void mark_cells(i64 count, const u8* state, int pitch, bool* marks) {
    if (item() >= count) return;
    i64 first = cell_start(item(), pitch);
    bool is_marked = false;
    for (int i = 0; i < LANES; ++i) is_marked |= state[first + (i64)(i / CELL) * pitch + i % CELL] == UNKNOWN;
    marks[item()] = is_marked;
}

__global__ void start_alpha(i64 count, const u8* state, float* alpha) {
    if (item() < count) alpha[item()] = state[item()] == OUTSIDE ? 0 : 0.5f * state[item()];
}

// Bilinear, into the unknown pixels of each listed cell.
__global__ void enlarge(i64 count, const int* cells, const u8* state, Geometry level,
                        const float* parent_alpha, Geometry parent, float* alpha) {
    if (lane_item() >= count || cells[lane_item()] < 0) return;
    i64 at = own_pixel(cells[lane_item()], level.pitch);
    if (state[at] != UNKNOWN) return;
    i64 row = at / level.pitch;
    int y = row % level.rows - MARGIN, x = at % level.pitch - MARGIN;
    const float* origin = parent_alpha + level_row(parent, row / level.rows, 0) * parent.pitch + MARGIN;
    const float* near = origin + (i64)(y / 2) * parent.pitch;
    const float* far = origin + (i64)second_parent(y, parent.height) * parent.pitch;
    int beside = second_parent(x, parent.width);
    alpha[at] = (9 * clamp(near[x / 2]) + 3 * clamp(near[beside]) + 3 * clamp(far[x / 2]) +
                 clamp(far[beside])) / 16;
}

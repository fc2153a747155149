#include "../../kernels/levels.cuh"
#include "../../kernels/color_difference.cuh"

__device__ inline Color behind_cell(const float* field, Shape shape, Geometry level, i64 cell) {
    int pitch = level.pitch;
    int y = cell / (pitch / CELL) * CELL - MARGIN + CELL / 2, x = cell % (pitch / CELL) * CELL - MARGIN + CELL / 2;
    return field_at(field, shape.height, shape.width, (float)y / level.height, (float)x / level.width);
}

__device__ inline float opacity_of(Color pixel, Color behind, float slope) {
    Chroma chroma = along_and_across(pixel, behind);
    Color step = minus(pixel, behind);
    return dot(step, step) > ALIKE * ALIKE ? 1 - chroma.along + slope * chroma.across : 0;
}

__device__ inline int lane_or(int bits) { return lane_reduce(bits, [](int a, int b) { return a | b; }); }

__device__ inline Color mean_of(Color color, float share) {
    return {lane_sum(color.r * share), lane_sum(color.g * share), lane_sum(color.b * share)};
}

__global__ void flag_cells(i64 count, const float* color, const u8* state, Geometry level,
                           const float* screen, const float* field,
                           Shape field_shape, const float* plate, float pixel_limit,
                           float cell_limit, float darkest, const float* motion, u8* flags) {
    i64 cell = min(lane_item(), count - 1), at = own_pixel(cell, level.pitch);
    bool is_inside = state[at] != OUTSIDE;
    float members = lane_sum((float)is_inside), share = is_inside / fmaxf(members, 1);
    Color pixel = color_at(color, level.plane, at), usual = color_at(screen, 1, 0);
    Color behind = plate ? color_at(plate, level.plane, at)
                         : behind_cell(field, field_shape, level, cell);
    float shared = dot(behind, usual);
    bool is_screen = !plate || shared * shared > SAME_RAY * dot(behind, behind) * dot(usual, usual);
    float least = is_screen ? darkest : NEUTRAL_DARKEST;
    Chroma chroma = along_and_across(pixel, behind);
    bool is_veil = chroma.along > VEIL_ALONG && chroma.across < VEIL_ACROSS && chroma.along + chroma.across / 2 > 1 - SPILLED;
    is_veil = !lane_or(is_inside && !is_veil);
    float opacity = is_veil ? 0 : opacity_of(pixel, behind, NARROW_SLOPE), as_gray = opacity_of(pixel, behind, 0);

    OnRay ray = light_and_offset(pixel, behind);
    Color mean = mean_of(ray.offset, share);
    float mean_light = lane_sum(ray.light * share), tint = SHADOW_TINT * fminf(fabsf(mean_light - 1), 1);
    float brightness = sqrtf(dot(behind, behind) + MIN_CHROMA), slack = pixel_limit / brightness;
    float distance = sqrtf(dot(ray.offset, ray.offset));
    bool is_off = distance > pixel_limit + tint, is_cell_off = sqrtf(dot(mean, mean)) > cell_limit + tint;
    bool is_faint = is_off || is_cell_off || ray.light < FAINT_SHADE - slack / 2, is_thin = false;

    Chroma mean_chroma = along_and_across(mean_of(pixel, share), mean_of(behind, share));
    float allowed = CELL_DEFICIT * fminf(mean_light / DIM, 1);
    bool is_far = !is_screen || distance > FAR_OFF_RAY * brightness;
    bool is_subject = (is_off && (is_far || chroma_deficit(chroma, ray.light) > PIXEL_DEFICIT)) ||
                      (is_cell_off && (!is_screen || chroma_deficit(mean_chroma, mean_light) > allowed)) ||
                      ray.light < least - slack / 4 || ray.light * least > 1 + slack;
    for (int pair = 0; pair < 2 && members; ++pair) {  // A thin dark line is darker than both its sides.
        float sides = 9;
        for (int way = -CELL; way <= CELL; way += 2 * CELL) {
            i64 other = at + (i64)way * (pair ? level.pitch : 1);
            Color beside = color_at(color, level.plane, other);
            sides = fminf(sides, light_and_offset(beside, plate ? color_at(plate, level.plane, other) : behind).light);
            is_thin |= opacity_of(beside, behind, NARROW_SLOPE) < OPAQUE;
        }
        is_subject |= ray.light < THIN_DARK * sides - slack / 2;
        is_faint |= ray.light < FAINT_DARK * sides - slack / 2;
    }
    // Here SOFT and THICK mark a pixel that denies them.
    int own = SUBJECT * is_subject | FAINT * is_faint | TRANSLUCENT * (opacity < OPAQUE) |
              SHOWS_SCREEN * (opacity < SPILLED) | SOFT * (as_gray < CLEAR || as_gray >= DENSE);
    int found = lane_or(own * is_inside | THICK * is_thin) ^ (SOFT | THICK);
    if (!(found & TRANSLUCENT)) found = SUBJECT | (found & THICK);
    else found &= found & SUBJECT ? ~THICK : ~(THICK | SOFT);
    if (lane_item() < count && lane() == 0 && (!motion || motion[cell] > 0))
        flags[cell] = members ? found | SUBJECT_AROUND * (found & SUBJECT) : 0;
}

__global__ void dilate_flags(i64 count, const u8* flags, int length, int stride, int near, u8* out) {
    if (item() >= count) return;
    int position = item() / stride % length, found = 0;
    int last = min(FAR_IN_NEARS * near, length - 1 - position);
    for (int step = -min(FAR_IN_NEARS * near, position); step <= last; ++step) {
        found |= flags[item() + (i64)step * stride] & (-near <= step && step <= near ? ~0 : ~NEAR_FLAGS);
    }
    out[item()] = found;
}

__global__ void decide_states(i64 count, const float* color, u8* state, Geometry level,
                              const float* screen, const float* field,
                              Shape field_shape, const float* plate,
                              const u8* flags, int unknown_flags, bool marks_cores, const bool* is_done,
                              bool* has_foreground) {
    if (lane_item() >= count || (is_done && *is_done)) return;
    int own = flags[lane_item()];
    i64 at = own_pixel(lane_item(), level.pitch);
    if (state[at] == OUTSIDE || !(own & SUBJECT || (own & FAINT && own & SUBJECT_AROUND))) return;
    int found = own & unknown_flags && own & SHOWS_SCREEN ? UNKNOWN : FOREGROUND;
    if (marks_cores && !(own & THICK)) {
        Color behind = behind_cell(field, field_shape, level, lane_item());
        i64 around[] = {at, at - 1, at + 1, at - level.pitch, at + level.pitch};
        float least = 1;
#pragma unroll
        for (int i = 0; i < 5; ++i) least = fminf(least, opacity_of(color_at(color, level.plane, around[i]), behind, WIDE_SLOPE));
        if (least >= CORE) found = FOREGROUND;
    }
    state[at] = found;
    if (found == FOREGROUND && !volatile_load(has_foreground)) volatile_store(has_foreground, true);
}

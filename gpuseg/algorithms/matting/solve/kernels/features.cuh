// The networks' inputs for one pixel, as in features.py. Every thread of a warp must call these.
#include "../../kernels/color_difference.cuh"
#include "hypotheses.cuh"

__device__ inline Color side_mean(const Gaussian* clusters) {
    Color total = {};
    for (int k = 0; k < CLUSTERS; ++k) total = axpy(clusters[k].weight, clusters[k].mean, total);
    return total;
}

__device__ inline void from_evidence(float* inputs, const Evidence& found, float prior) {
    inputs[PRIOR] = prior;
    inputs[PRIOR_SOFTNESS] = 4 * prior * (1 - prior);
    inputs[PRIOR_OPACITY] = prior + FLOOR;
    inputs[PRIOR_TRANSPARENCY] = 1 - prior + FLOOR;
    inputs[POSTERIOR_MEAN] = found.mean;
    inputs[POSTERIOR_DEVIATION] = sqrtf(found.variance);
    inputs[POSTERIOR_SHIFT] = fabsf(found.mean - prior);
    inputs[POSTERIOR_OPACITY] = found.mean + FLOOR;
    inputs[POSTERIOR_TRANSPARENCY] = 1 - found.mean + FLOOR;
    inputs[MIXED_MEAN] = found.mixed_mean;
    inputs[MIXED_VARIANCE] = found.mixed_variance + SQUARE_FLOOR;
    inputs[MIXED_PROBABILITY] = found.mixed / found.total;
    inputs[FREE_MEAN] = found.free_mean;
    inputs[CLEAR_EVIDENCE] = found.clear + EVIDENCE_FLOOR;
    inputs[OPAQUE_EVIDENCE] = found.opaque + EVIDENCE_FLOOR;
    inputs[MIXED_EVIDENCE] = found.mixed + EVIDENCE_FLOOR;
}

// Each thread has one of the window's colours and alphas. Returns the line's slope.
__device__ inline Color from_color_line(float* inputs, Color color, float alpha, float inside, Color pixel) {
    float share = inside / fmaxf(lane_sum(inside), 1);
    auto mean = [=](float value) { return lane_sum(value * share); };
    Color center = {mean(color.r), mean(color.g), mean(color.b)}, c = minus(color, center);
    float middle = mean(alpha), a = alpha - middle;
    Factored s = ldl({mean(c.r * c.r), mean(c.r * c.g), mean(c.r * c.b), mean(c.g * c.g), mean(c.g * c.b),
                      mean(c.b * c.b)}, LINE_EPSILON);
    Color cross = forward_substitute(s, {mean(c.r * a), mean(c.g * a), mean(c.b * a)});
    Color own = forward_substitute(s, minus(pixel, center)), slope = back_substitute(s, cross);
    float variance = mean(a * a);
    inputs[LINE_ALPHA] = clamp(middle + inner(s, cross, own));
    inputs[LINE_RESIDUAL] = fmaxf(variance - inner(s, cross, cross), 0) + SQUARE_FLOOR;
    inputs[LINE_SLOPE] = dot(slope, slope) + 1;
    inputs[WINDOW_MEAN] = middle;
    inputs[WINDOW_DEVIATION] = sqrtf(variance);
    inputs[WINDOW_DISTANCE] = inner(s, own, own) + 1;
    return slope;
}

__device__ inline void from_models(float* inputs, const Models& models, Color pixel) {
    Color behind = side_mean(models.clusters);
    Color segment = minus(side_mean(models.clusters + CLUSTERS), behind), offset = minus(pixel, behind);
    float length = dot(segment, segment) + SQUARE_FLOOR, projected = clamp(dot(offset, segment) / length);
    Color off_segment = axpy(-projected, segment, offset);
    inputs[PROJECTED_ALPHA] = projected;
    inputs[SEGMENT_LENGTH] = length;
    inputs[SEGMENT_DISTANCE] = dot(off_segment, off_segment) + SQUARE_FLOOR;
    inputs[BACKGROUND_WEIGHT] = models.background + WEIGHT_FLOOR;
    inputs[FOREGROUND_WEIGHT] = models.foreground + WEIGHT_FLOOR;

    const float *near = models.counts, *wide = near + WIDE;
    float unknown = near[UNKNOWN] + TINY, widely = wide[UNKNOWN] + TINY;
    inputs[NEAR_MIXED] = near[MIXED] / unknown;
    inputs[NEAR_SOFTNESS] = near[SOFTNESS] / unknown;
    inputs[NEAR_BACKGROUND] = near[BACKGROUND] + WEIGHT_FLOOR;
    inputs[NEAR_FOREGROUND] = near[FOREGROUND] + WEIGHT_FLOOR;
    inputs[WIDE_MIXED] = wide[MIXED] / widely;
    inputs[WIDE_SOFTNESS] = wide[SOFTNESS] / widely;
    inputs[WIDE_BACKGROUND] = wide[BACKGROUND] / (widely + wide[BACKGROUND]);
    inputs[WIDE_FOREGROUND] = wide[FOREGROUND] / (widely + wide[FOREGROUND]);
}

// This reads PRIOR and PROJECTED_ALPHA.
__device__ inline void from_band(float* inputs, const u8* columns, Geometry level, int cell, bool is_unknown) {
    int pitch = level.pitch;
    i64 at = own_pixel(cell, pitch);
    int x = cell_start(cell, pitch) % pitch, nearest_clear = FAR * FAR, nearest_opaque = FAR * FAR;
    for (int step = max(1 - FAR, -x); step < min(FAR, pitch - CELL - x + 1); ++step) {
        int back = columns[at + step], fore = columns[level.plane + at + step];
        nearest_clear = min(nearest_clear, back * back + step * step);
        nearest_opaque = min(nearest_opaque, fore * fore + step * step);
    }
    float to_clear = sqrtf(nearest_clear), to_opaque = sqrtf(nearest_opaque);
    float across = to_clear / (to_clear + to_opaque + FLOOR);
    float alpha = across * across * across * (10 + across * (6 * across - 15));
    float share = is_unknown / fmaxf(lane_sum((float)is_unknown), 1);
    inputs[BACKGROUND_DISTANCE] = to_clear + 1;
    inputs[FOREGROUND_DISTANCE] = to_opaque + 1;
    inputs[BAND_POSITION] = across;
    inputs[GEOMETRIC_ALPHA] = alpha;
    inputs[GEOMETRIC_TO_PRIOR] = lane_sum(fabsf(alpha - inputs[PRIOR]) * share);
    inputs[GEOMETRIC_TO_PROJECTED] = lane_sum(fabsf(alpha - inputs[PROJECTED_ALPHA]) * share);
}

__device__ inline void from_neighbors(float* inputs, const float* color, const u8* state, Geometry level, i64 at) {
    Color pixel = color_at(color, level.plane, at);
    float contrast = 0;
#pragma unroll
    for (int side = 0; side < 4; ++side) {
        i64 other = at + (side % 2 * 2 - 1) * (side < 2 ? 1 : level.pitch);
        Color change = minus(color_at(color, level.plane, other), pixel);
        if (state[other] != OUTSIDE) contrast += dot(change, change);
    }
    inputs[CONTRAST] = contrast + SQUARE_FLOOR;
}

__device__ inline float least_alpha(float own, float screen) {
    return fmaxf((own - screen) / (fmaxf(1 - screen, 0) + GAMUT_SLACK), (screen - own) / (fmaxf(screen, 0) + GAMUT_SLACK));
}

__device__ inline float wide_key(Chroma chroma) { return clamp(1 - chroma.along + WIDE_SLOPE * chroma.across); }

__device__ inline void from_screen(float* inputs, Color pixel, Color behind, bool has_plate) {
    Chroma chroma = along_and_across(pixel, behind);
    OnRay ray = light_and_offset(pixel, behind);
    float keyed = wide_key(chroma);
    float least = fmaxf(fmaxf(least_alpha(pixel.r, behind.r), least_alpha(pixel.g, behind.g)), least_alpha(pixel.b, behind.b));
    Color front = axpy(keyed - 1, behind, pixel), own = chroma_of(behind);
    inputs[WIDE_KEY] = keyed;
    inputs[CHROMA_KEY] = clamp(1 - chroma.along);
    inputs[NARROW_KEY] = clamp(1 - chroma.along + NARROW_SLOPE * chroma.across);
    inputs[GAMUT_ALPHA] = clamp(least);
    inputs[CHROMA_ALONG] = fminf(fmaxf(chroma.along, -1), 2);
    inputs[CHROMA_ACROSS] = fminf(chroma.across, 2);
    inputs[SCREEN_LIGHT] = fminf(fmaxf(ray.light, 0), 3);
    inputs[SUBJECT_LIGHTNESS] = clamp((front.r + front.g + front.b) / (3 * keyed + GAMUT_SLACK));
    inputs[HAS_PLATE] = has_plate;
    inputs[LOG_SCREEN_DISTANCE] = log2f(dot(ray.offset, ray.offset) + SQUARE_FLOOR);
    inputs[LOG_SCREEN_CHROMA] = log2f(dot(own, own) + MIN_CHROMA);
    inputs[LOG_CHROMA_ACROSS] = log2f(chroma.across + FLOOR);
    float deficit = chroma_deficit(chroma, ray.light), lit = clamp(ray.light) + GAMUT_SLACK;
    inputs[CHROMA_DEFICIT] = clamp(deficit);
    inputs[RELATIVE_DEFICIT] = clamp(deficit / lit);
    inputs[LOG_SCREEN_LIGHT] = log2f(lit);
}

__device__ inline void from_screen_samples(float* inputs, const Gaussian* clusters) {
    Color mean = side_mean(clusters);
    float square = dot(mean, mean) + SQUARE_FLOOR, whole = 0, along = 0;
    for (int k = 0; k < CLUSTERS; ++k) {
        const Symmetric& s = clusters[k].covariance;
        Color step = minus(clusters[k].mean, mean);
        float shared = dot(step, mean);
        whole += clusters[k].weight * (s.rr + s.gg + s.bb + dot(step, step));
        along += clusters[k].weight * (dot(mean, matvec(s, mean)) + shared * shared) / square;
    }
    inputs[LOG_SCREEN_SHADING] = log2f(fabsf(along) / square + SQUARE_FLOOR);
    inputs[LOG_SCREEN_MOTTLE] = log2f(fabsf(whole - along) + SQUARE_FLOOR);
}

__device__ inline void take_logarithms(float* inputs) {
#pragma unroll
    for (int name = BACKGROUND_DISTANCE; name < MATTE_INPUTS; ++name) inputs[name] = log2f(inputs[name]);
}

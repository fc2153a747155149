#include "color_models.cuh"

// Takes F and B from each pixel's own pair of clusters in `pairs`, or else from all pairs.
__global__ void unmix(i64 count, const int* cells, const float* color, const u8* state, Geometry level,
                      const float* moments, const float* alphas, const u8* pairs, const float* to_bands, int bands,
                      float* foreground, float* background) {
    if (cells[(i64)blockIdx.x * (BLOCK / LANES)] < 0) return;  // The whole block does.
    int cell = lane_item() < count ? cells[lane_item()] : -1;
    i64 at = own_pixel(max(cell, 0), level.pitch);
    float alpha = cell < 0 ? 0 : alphas[at];
    bool is_mixed = 0 < alpha && alpha < 1;
    Models models = fit_models(moments, level, lane_sum((int)is_mixed) ? cell : -1, pairs ? 0 : 1);
    if (!is_mixed) return;
    Color pixel = color_at(color, level.plane, at);
    int own_pair = pairs ? pairs[at] : 0;
    float total = 0;
    Color fore_shift = {}, back_shift = {};  // F - C and B - C.
    for (int b = 0; b < CLUSTERS; ++b) {
        for (int f = CLUSTERS; f < 2 * CLUSTERS; ++f) {
            const Gaussian &fore = models.clusters[f], &back = models.clusters[b];
            float share = fore.weight * back.weight;
            if (pairs ? own_pair != pair_number(f, b) : share < MIN_WEIGHT) continue;
            Fit fit = likeliest_colors(fore, back, pixel, alpha);
            float weight = pairs ? 1 : share * likelihood(fit.s, fit.residual);
            total += weight;
            fore_shift = axpy(weight, minus(fit.foreground, pixel), fore_shift);
            back_shift = axpy(weight, minus(fit.background, pixel), back_shift);
        }
    }
    i64 picture = at / level.pitch / level.rows;
    i64 y = at / level.pitch % level.rows - MARGIN;
    i64 first = ((picture * level.height + y) * level.width + at % level.pitch - MARGIN) * bands;
    const float* inverse = to_bands + picture * 3 * bands;
    for (int band = 0; band < bands; ++band) {
        Color to_band = axpy(1 / (total + TINY), color_at(inverse, bands, band), {});
        float own = foreground[first + band];
        foreground[first + band] = in_gamut(own + dot(fore_shift, to_band), own);
        background[first + band] = in_gamut(own + dot(back_shift, to_band), own);
    }
}

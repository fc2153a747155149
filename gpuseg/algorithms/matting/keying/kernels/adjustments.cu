#include "../../kernels/color_difference.cuh"

// An item is a pixel. It moves by `amount` to the least of its 4 or 8 neighbours.
__global__ void erode_alpha(i64 count, const float* alpha, int height, int width, bool has_corners,
                            float amount, float* out) {
    if (item() >= count) return;
    int y = (int)item() / width, x = (int)item() % width;
    float own = alpha[item()], least = own;
    for (int v = max(y - 1, 0); v < min(y + 2, height); ++v) {
        for (int u = max(x - 1, 0); u < min(x + 2, width); ++u) {
            if (has_corners || v == y || u == x) least = fminf(least, alpha[(i64)v * width + u]);
        }
    }
    out[item()] = least + (1 - amount) * (own - least);
}

__global__ void adjust_matte(i64 count, const float* color, Geometry level, const float* field,
                             Shape field_shape, const float* plate, float tolerance, float black,
                             float white, const float* keep, float* alphas, float* foreground) {
    if (item() >= count) return;
    float alpha = alphas[item()], kept = keep ? keep[item()] : 0;
    if (alpha <= 0 && kept <= 0) return;
    int y = (int)item() / level.width, x = (int)item() % level.width;
    i64 at = (i64)(y + MARGIN) * level.pitch + x + MARGIN;
    Color pixel = color_at(color, level.plane, at);
    if (tolerance > 0) {
        Color behind = plate ? color_at(plate, level.plane, at)
                             : field_at(field, field_shape.height, field_shape.width, (y + 0.5f) / level.height, (x + 0.5f) / level.width);
        Color step = minus(pixel, behind), chroma = chroma_of(step);
        float square = (1 - BRIGHTNESS) * dot(chroma, chroma) + BRIGHTNESS * dot(step, step);
        alpha *= clamp((sqrtf(square) / tolerance - 1) / SOFTNESS);
    }
    alpha = clamp((alpha - black) / (white - black));
    if (kept > 0) {
        alpha = kept + (1 - kept) * alpha;
        float share = kept / alpha, own[] = {pixel.r, pixel.g, pixel.b};
        for (int c = 0; c < 3; ++c) foreground[3 * item() + c] = share * own[c] + (1 - share) * foreground[3 * item() + c];
    }
    alphas[item()] = alpha;
}

#include "../../../perceptron.cuh"
#include "mask_features.cuh"

struct Prediction { float target, confidence, start; };

// The network after its `first` layer's sums. `weights` are those of the other two layers.
// Keying and a mask each have further candidates, in the same places, and gates for them.
__device__ inline Prediction predict(const float* weights, float (&first)[FIRST], const float* inputs, bool has_gates) {
    i64 units = OUTPUTS + (has_gates ? KEY_CANDIDATES : 0);
    const float* output_weights = weights + (FIRST + 1LL) * SECOND;
    float second[SECOND], outputs[OUTPUTS];
    rectify(first);
    set_biases(weights + (i64)FIRST * SECOND, second);
    add_layer<FIRST>(weights, SECOND, first, second);
    rectify(second);
    set_biases(output_weights + SECOND * units, outputs);
    add_layer<SECOND>(output_weights, units, second, outputs);

    float prior = inputs[PRIOR], target = prior + outputs[OFFSET];
#pragma unroll
    for (int i = PRIOR + 1; i < CANDIDATES; ++i) target += outputs[i] * (inputs[i] - prior);
    if (has_gates) {
        float gates[KEY_CANDIDATES];
        set_biases(output_weights + SECOND * units + OUTPUTS, gates);
        add_layer<SECOND>(output_weights + OUTPUTS, units, second, gates);
#pragma unroll
        for (int i = 0; i < KEY_CANDIDATES; ++i) target += gates[i] * (inputs[WIDE_KEY + i] - prior);
    }
    target = fminf(fmaxf(target, -OVERSHOOT), 1 + OVERSHOOT);
    float confidence = portable_exp2(fminf(outputs[LOG_CONFIDENCE], MAX_LOG_CONFIDENCE));
    return {target, confidence, clamp(target + outputs[PRIOR] * (prior - target))};
}

__global__ void predict_targets(i64 count, const int* cells, const float* color, const u8* state, Geometry level,
                                const float* moments, const float* parent_color, const u8* parent_state,
                                Geometry parent, const float* parent_alpha, const u8* columns, bool is_finest,
                                const bool* is_scribbled, const float* screen, const float* plate,
                                const float* mask, const float* surveyed, const float* weights,
                                float* alpha, float* estimates, bool* is_active, float* record) {
    // Threads beyond the last cell repeat their block's first and write nothing, as a warp's sums need them all.
    int first_cell = cells[(i64)blockIdx.x * (BLOCK / LANES)];
    if (first_cell < 0) return;  // The whole block does.
    bool is_real = lane_item() < count && cells[lane_item()] >= 0;
    int cell = is_real ? cells[lane_item()] : first_cell, pitch = level.pitch;
    Models models = fit_models(moments, level, cell, 1);
    i64 at = own_pixel(cell, pitch);
    Color pixel = color_at(color, level.plane, at);
    float prior = is_real ? alpha[at] : 0;
    bool is_unknown = is_real && state[at] == UNKNOWN;
    Evidence found = weigh(models, pixel, prior);

    // A cell on which all the evidence agrees needs no network.
    float least = fminf(found.mean, prior), greatest = fmaxf(found.mean, prior);
    Color behind = screen && models.background < SCARCE ? color_at(screen, 1, 0) : side_mean(models.clusters);
    if (plate) behind = color_at(plate, level.plane, at);
    float keyed = wide_key(along_and_across(pixel, behind));
    if (screen) least = fminf(least, keyed + KEY_DECIDED), greatest = fmaxf(greatest, keyed - KEY_DECIDED);
    if (mask) least = fminf(least, mask[at]), greatest = fmaxf(greatest, mask[at]);
    bool is_undecided = is_unknown && greatest >= DECIDED && least <= 1 - DECIDED;
    bool needs_network = lane_sum((int)is_undecided);
    bool has_subject = lane_sum((int)(prior > 0));
    if (is_scribbled && is_scribbled[at / pitch / level.rows]) needs_network &= has_subject;
    if (!needs_network && is_unknown) alpha[at] = prior > 0.5f;
    if (!needs_network && is_real && lane() == 0) is_active[lane_item()] = false;
    if (!__any_sync(WHOLE_WARP, needs_network)) return;

    i64 window = at;  // In the coarser level, around this cell. At the top, the cell itself.
    if (parent_alpha) {
        i64 row = cell_start(cell, pitch) / pitch - MARGIN, x = cell_start(cell, pitch) % pitch - MARGIN;
        i64 y = level_row(parent, row / level.rows, row % level.rows / 2 - 1 + lane() / CELL);
        window = y * parent.pitch + x / 2 + MARGIN - 1 + lane() % CELL;
    }
    float inputs[KEY_INPUTS > MASK_INPUTS ? KEY_INPUTS : MASK_INPUTS] = {};
    Color slope = from_color_line(inputs, color_at(parent_color, parent.plane, window),
                                  parent_alpha ? parent_alpha[window] : prior, parent_state[window] != OUTSIDE, pixel);
    from_evidence(inputs, found, prior);
    from_models(inputs, models, pixel);
    Color segment = minus(side_mean(models.clusters + CLUSTERS), side_mean(models.clusters));
    from_band(inputs, columns, level, cell, is_unknown);
    from_neighbors(inputs, color, state, level, at);
    inputs[IS_FINEST] = is_finest;
    inputs[IS_COARSEST] = !parent_alpha;
    take_logarithms(inputs);

    // Keying's inputs, or a mask's, come after the others are used, so that registers need not hold both.
    i64 input_count = screen ? KEY_INPUTS : mask ? MASK_INPUTS : MATTE_INPUTS;
    float* recorded = record && needs_network ? record + lane_item() * input_count * LANES + lane() : nullptr;
    float first[FIRST];
    set_biases(weights + input_count * FIRST, first);
    add_layer<MATTE_INPUTS>(weights, FIRST, inputs, first);
#pragma unroll
    for (int i = 0; i < MATTE_INPUTS && recorded; ++i) recorded[i * LANES] = inputs[i];
    if (screen) {
        from_screen(inputs, pixel, behind, is_finest && plate);
        from_screen_samples(inputs, models.clusters);
        add_layer<KEY_INPUTS - MATTE_INPUTS>(weights + (i64)MATTE_INPUTS * FIRST, FIRST, inputs + MATTE_INPUTS, first);
#pragma unroll
        for (int i = MATTE_INPUTS; i < KEY_INPUTS && recorded; ++i) recorded[i * LANES] = inputs[i];
    } else if (mask) {
        from_mask(inputs, color, state, level, cell, mask, surveyed, segment, slope);
        add_layer<MASK_INPUTS - MATTE_INPUTS>(weights + (i64)MATTE_INPUTS * FIRST, FIRST, inputs + MATTE_INPUTS, first);
#pragma unroll
        for (int i = MATTE_INPUTS; i < MASK_INPUTS && recorded; ++i) recorded[i * LANES] = inputs[i];
    }
    Prediction predicted = predict(weights + (input_count + 1) * FIRST, first, inputs, screen || mask);

    float target = predicted.target;
    bool is_unsettled = is_unknown && fmaxf(target, prior) >= SETTLED && fminf(target, prior) <= 1 - SETTLED;
    is_unsettled = lane_sum((int)is_unsettled);
    if (!needs_network) return;
    float* out = estimates + lane_item() * CELL_VALUES + lane();
    out[TARGET] = target;
    out[CONFIDENCE] = predicted.confidence;
    if (lane() == 0) is_active[lane_item()] = is_unsettled;
    if (is_unknown) alpha[at] = predicted.start;
}

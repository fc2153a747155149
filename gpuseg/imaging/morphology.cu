// An item is a row or a column inside the frame. It is swept forwards and back, each pixel rising
// to the highest of the three just passed. Values only rise, so any order ends the same.
__global__ void sweep_lines(i64 count, float* marker, const float* limit, i64 line_step,
                            i64 length, i64 step, int* changed) {
    if (item() >= count) return;
    for (int way = 1; way >= -1; way -= 2) {
        for (i64 i = 0; i < length; ++i) {
            i64 at = (item() + 1) * line_step + (way > 0 ? i + 1 : length - i) * step;
            const float* passed = marker + at - way * step;
            float highest = fmaxf(peek(passed), fmaxf(peek(passed - line_step), peek(passed + line_step)));
            if (fminf(highest, limit[at]) > peek(marker + at)) {
                poke(marker + at, fminf(highest, limit[at]));
                poke(changed, 1);
            }
        }
    }
}

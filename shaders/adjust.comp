#version 460
// Applies a draw's penalties and biases to its logits, and brings the draw into the GPU's memory.
#include "shaders/common.glsl"
#include "shaders/sample.glsl"

void main()
{
    if (output_is_idle())
        return;
    uint thread = thread_index(), own = gl_WorkGroupID.y;
    if (thread < 8)
        ITEM(uint, args.draws, own * 8 + thread) = load_uint(args.host_draws, own * 8 + thread);
    draw_record draw = load_draw_record(args.host_draws, own);
    for (uint i = thread; i < draw.adjustment_count; i += THREADS) {
        uint at = 3 * (draw.first_adjustment + i), token = load_uint(args.adjustments, at);
        float repetition = load_float(args.adjustments, at + 1),
              logit = ITEM(float, own_logits(), token);
        ITEM(float, own_logits(), token) = (logit > 0 ? logit / repetition : logit * repetition) +
                                           load_float(args.adjustments, at + 2);
    }
}

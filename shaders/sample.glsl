// What the three sampling shaders share. kernels/step.h defines a draw; y is the output's number.
SAMPLE_CONSTANTS(CONSTANT)
ARGUMENTS(sample_arguments)
READABLE(draw_record, 32, 16)

const uint CHUNKS = DIVIDE_UP(VOCABULARY, SURVEY_CHUNK), CHUNK_QUADS = SURVEY_CHUNK / 4;
#define INFINITY uintBitsToFloat(0x7f800000u)

bool output_is_idle()
{
    return is_idle(args.counts + 8, gl_WorkGroupID.y);
}

uint64_t own_logits()
{
    return row_address(args.logits, gl_WorkGroupID.y, args.stride);
}

// Minus infinity past the vocabulary's end.
vec4 logit_quad(uint quad)
{
    vec4 logits = load_vec4(own_logits(), min(quad, (VOCABULARY - 1) / 4));
    return mix(vec4(-INFINITY), logits, lessThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(VOCABULARY)));
}

#version 460
// Finds the peak of each chunk of logits, a subgroup to a chunk, so that choose.comp can skip most
// chunks. A NaN counts as infinity.
#include "shaders/common.glsl"
#include "shaders/sample.glsl"

void main()
{
    uint chunk = gl_WorkGroupID.x * (THREADS / SUBGROUP) + gl_SubgroupID;
    if (output_is_idle() || chunk >= CHUNKS)
        return;
    vec4 peaks = vec4(-INFINITY);
    UNROLLED(turn, CHUNK_QUADS / SUBGROUP) {
        vec4 logits = logit_quad(chunk * CHUNK_QUADS + turn * SUBGROUP + gl_SubgroupInvocationID);
        peaks = max(peaks, mix(logits, vec4(INFINITY), isnan(logits)));
    }
    float peak = subgroupMax(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
    if (subgroupElect())
        ITEM(float, args.peaks, gl_WorkGroupID.y *CHUNKS + chunk) = peak;
}

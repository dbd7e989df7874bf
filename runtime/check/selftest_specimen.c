// What the self-test loads when it is given no model: one layer of each kind that Bonsai 2 27B has,
// with random ternary weights. A CPU gets them smaller.
#include "runtime/check/selftest.h"
#include "runtime/check/synthetic.h"

enum { VOCABULARY = 1024, CONTEXT = 1 << 16 };

bool selftest_open_specimen(struct runner *runner, const struct settings *settings,
                            struct error *error)
{
    if (!runner_open_device(runner, settings, NULL, error))
        return false;
    static struct synthetic model;
    bool full = runner->budget.gpu;
    uint32_t scale = full ? 4 : 1;
    model = (struct synthetic){.format = FORMAT_PQ2_0, .block = full ? 1024 : 128};
    synthetic_embed(&model, full ? 5120 : 256, VOCABULARY);
    synthetic_delta_net(&model, (struct delta_net){.key_heads = scale * scale,
                                                   .value_heads = 3 * scale * scale,
                                                   .head_size = 128,
                                                   .grouped = true});
    synthetic_feed_forward(&model, full ? 17408 : 512);
    const struct attention attention = {0, 6 * scale, scale, full ? 256 : 64, true, .rope = {32}};
    synthetic_attention(&model, attention, true);
    synthetic_head(&model, VOCABULARY);
    runner->model = (struct model){.name = "random weights",
                                   .architecture = "built in",
                                   .context_length = CONTEXT,
                                   .ops = model.list,
                                   .arena = synthetic_arena};
    synthetic_arena = (struct arena){0};
    return true;
}

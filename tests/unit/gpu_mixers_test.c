// Attention, the delta net and the feed-forward. F32 products leave only the mixers' own errors.
#include "board/board.h"
#include "tests/unit/trial.h"

enum { WIDTH = 64, TOKENS = 251, OUTPUTS = 70 };

static const double EXACT = 1e-4;
static const double F16_CACHE = 0.01, F16_SUMS = 0.03;

// The first rules are held to the reference, and the others to the first one's bytes.
static void check(struct trial *trial, double bound, const char *arithmetic, const char *topic,
                  const char *const *tilings, size_t count)
{
    struct logits first;
    for (size_t i = 0; i < count; i++) {
        trial_rules(trial,
                    "[arithmetic]\nany = %s\n[%s]\nany = %s\n[dense]\nany = rows 2, columns 4\n",
                    arithmetic, topic, tilings[i]);
        trial_load(trial);
        trial_poison(trial);
        if (i == 0) {
            first = trial_feed(trial, trial->rows);
            assert_near(trial, first, trial_reference(trial), bound);
        }
        // Only models with experts have sinks, and they are not promised the same bytes.
        const struct op *op = &trial->ops->ops[1];
        if (op->kind == OP_ATTENTION && op->attention.sinks)
            assert_near(trial, trial_feed_mixed(trial), first, EXACT);
        else
            assert_same_bytes(trial, trial_feed_mixed(trial), first);
    }
}

// Four pages, where two workgroups share a row's keys. Of 32 rows some are spread and some not.
static void check_attention(struct synthetic *model, bool half, size_t tiling_count)
{
    static const char *const tilings[] = {
        "split_heads 2, heads 2, rows 2",
        "split_heads 1, heads 1, rows 3",
        "split_heads 8, heads 8, rows 4",
    };
    synthetic_head(model, OUTPUTS);
    check(&(struct trial){&model->list, 2, 3 * PAGE_TOKENS + 21, 32}, half ? F16_SUMS : F16_CACHE,
          half ? "spread 2, half_attention yes" : "spread 2", "attention", tilings,
          CASES(tilings, tiling_count));
}

static void attention_is_right_in_f32_and_f16(void **state)
{
    (void)state;
    static const struct attention shapes[] = {
        {.heads = 4, .kv_heads = 2, .head_size = 32, .gated = true, .rope = {4}},
        {.heads = 3, .kv_heads = 1, .head_size = 24, .rope = {12, .adjacent = true}},
        {.heads = 4, .kv_heads = 1, .head_size = 256, .rope = {32}},
        {.heads = 8, .kv_heads = 1, .head_size = 64},
        {.heads = 4, .kv_heads = 2, .head_size = 128, .rope = {64}},
    };
    // Without the switch each shape gets one arithmetic.
    for (size_t i = 0; i < 2 * CASES(shapes, 2); i += trial_all ? 1 : 3) {
        struct synthetic model = {.format = FORMAT_F32};
        synthetic_embed(&model, WIDTH, TOKENS);
        synthetic_attention(&model, shapes[i / 2], !shapes[i / 2].rope.adjacent);
        check_attention(&model, i % 2, 2);
    }
}

// The first window ends inside a page, and the second leaves whole workgroups with no key.
static void windows_sinks_biases_and_whole_norms_are_right(void **state)
{
    (void)state;
    static const uint32_t windows[] = {PAGE_TOKENS + 9, 5, 0};
    for (size_t i = 0; i < 2 * CASES(windows, 2); i += trial_all ? 1 : 3) {
        struct synthetic model = {.format = FORMAT_F32, .biased = true};
        struct attention shape = {
            0, 4, 2, 32, .rope = {16}, .whole_norm = i / 2 != 1, .window = windows[i / 2]};
        shape.sinks = i / 2 ? synthetic_uniforms(shape.heads, 0, 6) : NULL;
        synthetic_embed(&model, WIDTH, TOKENS);
        synthetic_attention(&model, shape, shape.whole_norm);
        check_attention(&model, i % 2, 1);
    }
}

static void the_delta_net_accepts_and_withdraws_pending_rows(void **state)
{
    (void)state;
    static const char *const tilings[] = {
        "values 32, tokens 2",
        "values 16, own_values 2, tokens 5",
        "values 32, tokens 1",
        "values 64, own_values 4, tokens 16",
    };
    static const struct delta_net shapes[] = {
        {.key_heads = 2, .value_heads = 6, .head_size = 32, .grouped = true},
        {.key_heads = 2, .value_heads = 4, .head_size = 128, .neighbours_share = true},
        {.key_heads = 2, .value_heads = 4, .head_size = 64},
    };
    for (size_t i = 0; i < CASES(shapes, 2); i++) {
        struct synthetic model = {.format = FORMAT_F32};
        synthetic_embed(&model, WIDTH, TOKENS);
        synthetic_delta_net(&model, shapes[i]);
        synthetic_delta_net(&model, shapes[i]);
        synthetic_head(&model, OUTPUTS);
        check(&(struct trial){&model.list, 3, 40, 16}, EXACT, "spread 2", "delta_net", tilings,
              CASES(tilings, 2 - i));
    }
}

static void the_feed_forward_is_right(void **state)
{
    (void)state;
    static const char *const tilings[] = {
        "rows 1, columns 1, subgroups 2",
        "rows 3, columns 3, subgroups 2",
    };
    struct synthetic model = {.format = FORMAT_F32};
    synthetic_embed(&model, WIDTH, TOKENS);
    synthetic_feed_forward(&model, 504);
    synthetic_head(&model, OUTPUTS);
    check(&(struct trial){&model.list, 2, 20, 8}, EXACT, "spread 2", "dense", tilings,
          COUNT_OF(tilings));
}

// The 27B's kinds of layer and sizes of head, rotated and ternary.
static void boards_give_the_same_bytes_at_every_width(void **state)
{
    (void)state;
    trial_only_with_all();
    struct synthetic model = {.format = FORMAT_PQ2_0, .block = 128};
    synthetic_embed(&model, 256, TOKENS);
    synthetic_delta_net(&model, (struct delta_net){0, 1, 3, 128, .grouped = true});
    synthetic_feed_forward(&model, 384);
    synthetic_attention(&model, (struct attention){0, 6, 1, 256, true, .rope = {32}}, true);
    synthetic_head(&model, OUTPUTS);
    struct trial trial = {&model.list, 1, STEP_ROWS_MAX, STEP_ROWS_MAX};
    struct logits expected = trial_reference(&trial);
    for (size_t i = 0; i < board_count; i++) {
        trial.board = boards[i].name;
        trial.length = STEP_ROWS_MAX;
        trial_load(&trial);
        struct logits widest = trial_feed(&trial, STEP_ROWS_MAX);
        assert_near(&trial, widest, expected, 0.4); // seven roundings to 8 bits, and a softmax
        assert_same_bytes(&trial, trial_feed_mixed(&trial), widest);
        for (uint32_t n = 0; n < BUCKET_COUNT - 1; n++) {
            trial.length = 2 * bucket_widths[n];
            assert_same_bytes(&trial, trial_feed(&trial, bucket_widths[n]), widest);
        }
    }
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        TRIAL(attention_is_right_in_f32_and_f16),
        TRIAL(windows_sinks_biases_and_whole_norms_are_right),
        TRIAL(the_delta_net_accepts_and_withdraws_pending_rows),
        TRIAL(the_feed_forward_is_right),
        TRIAL(boards_give_the_same_bytes_at_every_width),
    };
    return trial_main(count, arguments, tests, COUNT_OF(tests));
}

// The embedding, the feeds and the products: models of an embedding and a head.
#include "board/board.h"
#include "tests/unit/trial.h"

#include <math.h>
#include <string.h>

enum { TOKENS = 7, OUTPUTS = 70, ODD_OUTPUTS = 67 };

// One wrong index among 17,408 moves a result by a hundredth of its size.
static const double EXACT = 1e-4;
static const double F16_SUMS = 0.01; // and one among 768 by a twentieth
static const double ROUNDED = 0.04;  // the largest of some hundred errors of 8-bit activations

static const char *const PRODUCTS[] = {"dot", "dot, trits yes", "half", "sad"};
static const uint32_t REAL_SIZES[][2] = {
    {5120, 17408}, {17408, 5120}, {5120, 10240}, {6144, 5120}, {5120, 6144}};

// One pipeline serves every width, since its columns are not a lane's own.
#define ONE_TILING "[ternary]\nany = rows 16, columns 2, splits 2\n"

// The head's norm is even, and the embedding undoes its rotation, so it multiplies the rows as they
// stand in the embedding.
static float *build(struct synthetic *model, uint32_t inputs, uint32_t outputs)
{
    float *rows = synthetic_embed(model, inputs, TOKENS);
    struct op *head = synthetic_head(model, outputs);
    head->norm = synthetic_uniforms(inputs, 1, 1);
    model->ops->in.rotation = head->in.rotation;
    model->ops->in.parts->rotated = model->block;
    return rows;
}

static void add_rows(struct synthetic *model, enum format_id format, uint32_t outputs)
{
    synthetic_add_part(&model->ops[1].in, synthetic_matrix(format, model->list.width, outputs));
    model->list.vocabulary += outputs;
}

// Whole levels that reach the top in every group, which quantisation leaves as they are. Most are
// small, since sums in f16 are exact only up to 2048.
static void draw_levels(float *rows, const struct trial *trial)
{
    const struct profile profile = trial_profile(trial);
    const struct rule *rule =
        profile_match(&profile, TOPIC_ARITHMETIC, (struct condition){0}, NULL);
    uint32_t top = rule->choice.arithmetic.product == PROFILE_SAD ? SAD_LEVELS : 127;
    float scale = 0;
    for (uint32_t i = 0; i < TOKENS * trial->ops->width; i++) {
        scale = i % trial->ops->width % TRIT_BLOCK ? scale : (float)(1 + synthetic_roll(7)) / 4;
        uint32_t level = i % 32 == 5 ? top : synthetic_roll(i % 17 ? 16 : top);
        rows[i] = (synthetic_roll(2) ? scale : -scale) * (float)level;
    }
}

static struct logits check(struct trial *trial, double bound)
{
    trial_load(trial);
    trial_poison(trial);
    struct logits logits = trial_feed(trial, trial->rows);
    assert_near(trial, logits, trial_reference(trial), bound);
    return logits;
}

// ---- Ternary ----

static void every_product_takes_every_scale_and_group(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(PRODUCTS); i++) {
        // Rotated, the groups are 128 and 64; unrotated, both are 32.
        struct synthetic model = {.format = FORMAT_PQ2_0, .block = i % 2 ? 128 : 0};
        float *rows = build(&model, 640, ODD_OUTPUTS);
        add_rows(&model, FORMAT_Q2_0, OUTPUTS);
        struct trial trial = {&model.list, 1, TOKENS, 3};
        trial_rules(&trial, "[arithmetic]\nany = product %s\n" ONE_TILING, PRODUCTS[i / 2]);
        draw_levels(rows, &trial);
        check(&trial, EXACT);
    }
}

static void rows_may_end_in_half_a_block(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(PRODUCTS); i++) {
        struct synthetic model = {.format = FORMAT_Q2_0};
        float *rows = build(&model, 576, OUTPUTS);
        struct trial trial = {&model.list, 1, TOKENS, 3};
        trial_rules(&trial, "[arithmetic]\nany = product %s\n" ONE_TILING, PRODUCTS[i]);
        draw_levels(rows, &trial);
        check(&trial, EXACT);
    }
}

static void the_27b_shapes_are_right(void **state)
{
    for (size_t i = 0; i < COUNT_OF(REAL_SIZES); i++) {
        struct synthetic model = {.format = FORMAT_PTQ1_0, .block = 1024};
        float *rows = build(&model, REAL_SIZES[i][0], REAL_SIZES[i][1]);
        struct trial trial = {&model.list, 1, 2, 2};
        trial_rules(&trial, "[arithmetic]\nany = product %s\n" ONE_TILING,
                    PRODUCTS[i % COUNT_OF(PRODUCTS)]);
        draw_levels(rows, &trial);
        trial_load(&trial);
        assert_near(&trial, trial_feed(&trial, 2), trial_reference(&trial), EXACT);
        trial_end(state);
    }
}

// Values far beyond f16's range, and in each row one that is 200 times the rest. A scale for the
// whole row would give errors of half a result's size.
static void an_outlier_spoils_only_its_group(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(PRODUCTS); i++) {
        struct synthetic model = {.format = FORMAT_PQ2_0, .block = i % 2 ? 1024 : 0};
        float *rows = synthetic_embed(&model, 5120, TOKENS);
        synthetic_head(&model, OUTPUTS)->norm = synthetic_uniforms(5120, 1e6F, 1e6F);
        for (uint32_t token = 0; token < TOKENS; token++)
            rows[token * 5120 + synthetic_roll(5120)] = (token % 2 ? 200 : -200) * SYNTHETIC_WEIGHT;
        struct trial trial = {&model.list, 1, TOKENS, 3};
        trial_rules(&trial, "[arithmetic]\nany = product %s\n" ONE_TILING, PRODUCTS[i / 2]);
        check(&trial, model.block ? ROUNDED : 2 * ROUNDED);
    }
}

static void weights_of_plus_two_are_right_or_refused(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(PRODUCTS); i++) {
        struct synthetic model = {.format = FORMAT_PQ2_0};
        float *rows = build(&model, 640, OUTPUTS);
        const struct matrix *matrix = &model.ops[1].in.parts->matrix;
        ((uint8_t *)matrix->data)[matrix_bytes(matrix) - 1] = 0xc1; // the very last weight
        struct trial trial = {&model.list, 1, TOKENS, 3};
        trial_rules(&trial, "[arithmetic]\nany = product %s\n" ONE_TILING, PRODUCTS[i]);
        draw_levels(rows, &trial);
        struct error error;
        if (strcmp(PRODUCTS[i], "dot") == 0 || strcmp(PRODUCTS[i], "half") == 0) {
            check(&trial, EXACT);
        } else {
            assert_false(trial_try_load(&trial, &error));
            assert_non_null(strstr(error.text, "tensor PQ2_0 holds weights of +2"));
        }
    }
}

// Eleven blocks in five slices, so that nothing divides evenly.
static void check_tilings(const char *product, enum format_id format, uint32_t block,
                          const char *const *tilings, size_t count)
{
#define RULES "[arithmetic]\nany = product %s\n[slices]\nany = count 5\n"
    struct synthetic model = {.format = format, .block = block};
    build(&model, 11 * TRIT_BLOCK, OUTPUTS);
    struct trial trial = {&model.list, 1, TOKENS, 1};
    trial_rules(&trial, RULES ONE_TILING, product);
    struct logits plain = check(&trial, ROUNDED);
    trial.length = trial.rows = 37;
    for (size_t i = 0; i < count; i++) {
        trial_rules(&trial, RULES "[ternary]\nany = %s\n", product, tilings[i]);
        trial_load(&trial);
        trial_poison(&trial);
        assert_same_bytes(&trial, trial_feed(&trial, trial.rows), plain);
        assert_same_bytes(&trial, trial_feed(&trial, 5), plain);
    }
}

static void tilings_change_no_byte(void **state)
{
    (void)state;
    static const char *const tilings[] = {
        "rows 32, columns 6, own_rows 2, own_columns 3, splits 4",
        "rows 4, columns 2, splits 8, depth 2",
        "rows 64, columns 4, own_rows 2, own_columns 2",
        "rows 32, columns 2, splits 1, depth 3",
        "rows 32, columns 8, own_columns 8, splits 5",
    };
    for (size_t i = 0; i < COUNT_OF(PRODUCTS); i++)
        check_tilings(PRODUCTS[i], FORMAT_PQ2_0, 128, trial_all ? tilings : &tilings[i],
                      CASES(tilings, 1));
}

static void matrix_cores_change_no_byte(void **state)
{
    (void)state;
    if (!trial_device.core_side)
        skip();
    // In matrices: rows, columns, own rows and own columns. Then the splits.
    static const uint32_t shapes[][5] = {{2, 2, 1, 1, 2}, {2, 2, 2, 2, 1}, {1, 1, 1, 1, 4}};
    char texts[COUNT_OF(shapes)][128];
    const char *tilings[COUNT_OF(shapes)];
    for (uint32_t i = 0, side = trial_device.core_side; i < COUNT_OF(shapes); i++) {
        const uint32_t *shape = shapes[i];
        snprintf(texts[i], sizeof texts[i],
                 "rows %u, columns %u, own_rows %u, own_columns %u, splits %u, cores yes",
                 side * shape[0], side * shape[1], side * shape[2], side * shape[3], shape[4]);
        tilings[i] = texts[i];
    }
    check_tilings("dot", FORMAT_PQ2_0, 128, tilings, CASES(shapes, 1));
    check_tilings("dot, trits yes", FORMAT_Q2_0, 0, tilings, 1);
    if (trial_all)
        check_tilings("dot", FORMAT_Q2_0, 128, &tilings[2], 1);
}

// ---- Formats and rotations ----

// Floats get more rows than the kernel for routers and gates takes.
static void check_format(enum format_id id, const char *tiling, uint32_t width)
{
    const struct format *format = format_find(id);
    struct synthetic model = {.format = id};
    uint32_t inputs = format->block_values <= 32 ? 736 : 768; // the last block may be a part
    float *rows = build(&model, inputs, format->block_values == 1 ? 1024 + OUTPUTS : OUTPUTS);
    struct trial trial = {&model.list, 1, GREATER(width, TOKENS), width};
    trial_rules(&trial, ONE_TILING "[blocks]\nany = %s\n", tiling);
    draw_levels(rows, &trial);
    check(&trial, format->trits_per_scale ? EXACT : F16_SUMS);
}

static void every_format_multiplies(void **state)
{
    (void)state;
    for (size_t i = 0; format_at(i); i++)
        check_format(format_at(i)->id, "rows 16, columns 2, splits 2", 3);
}

static void block_formats_take_any_tiling(void **state)
{
    (void)state;
    check_format(FORMAT_Q8_0, "rows 32, columns 6, own_rows 2, own_columns 3, splits 4", 13);
    check_format(FORMAT_IQ4_NL, "rows 4, columns 2, splits 8, depth 2", 13);
}

static void every_block_format_multiplies_on_matrix_cores(void **state)
{
    (void)state;
    if (!trial_device.half_cores)
        skip();
    char tiling[128];
    uint32_t side = trial_device.core_side;
    snprintf(tiling, sizeof tiling,
             "rows %u, columns %u, own_rows %u, own_columns %u, splits 2, cores yes", 2 * side,
             side, side, side);
    for (size_t i = 0; format_at(i); i++)
        if (trial_all ? !format_at(i)->trits_per_scale : format_at(i)->id == FORMAT_Q4_K)
            check_format(format_at(i)->id, tiling, 19);
}

static void check_embedding(enum format_id id, uint32_t block, const char *product)
{
    struct synthetic model = {.format = FORMAT_F32};
    synthetic_embed(&model, 768, 1);
    synthetic_head(&model, OUTPUTS);
    model.ops->in = (struct projection){.rotation = synthetic_rotation(block, 768)};
    synthetic_add_part(&model.ops->in, synthetic_matrix(id, 768, ODD_OUTPUTS + 1));
    struct trial trial = {&model.list, 1, ODD_OUTPUTS, 2};
    trial_rules(&trial, "[arithmetic]\nany = product %s\n", product);
    trial_load(&trial);
    assert_near(&trial, trial_feed(&trial, 2), trial_reference(&trial),
                format_find(id)->trits_per_scale ? EXACT : F16_SUMS);
}

static void every_format_and_packing_embeds(void **state)
{
    (void)state;
    for (size_t i = 0; format_at(i); i += trial_all ? 1 : 4)
        check_embedding(format_at(i)->id, 0, "dot");
    for (size_t i = 1; i < COUNT_OF(PRODUCTS); i += 2) {
        check_embedding(FORMAT_PQ2_0, 256, PRODUCTS[i]);
        check_embedding(FORMAT_Q2_0, 0, PRODUCTS[i]);
    }
}

// The two rotations have different signs, so that neither can undo a fault of the other.
static void every_hadamard_block_is_right(void **state)
{
    (void)state;
    static const uint32_t blocks[] = {64, 512, 4096, 8, 16, 32, 128, 256, 1024, 2048};
    for (size_t i = 0; i < CASES(blocks, 4); i++) {
        struct synthetic model = {.format = FORMAT_F32, .block = blocks[i]};
        build(&model, 3 * blocks[i], OUTPUTS);
        model.ops->in.rotation = synthetic_rotation(blocks[i], 3 * blocks[i]);
        model.ops[1].norm = synthetic_uniforms(model.list.width, 0.5F, 1.5F);
        check(&(struct trial){&model.list, 1, TOKENS, 2}, EXACT);
    }
}

// ---- The boards' own profiles ----

static void check_every_width(const char *board, uint32_t inputs, uint32_t outputs, uint32_t widest)
{
    struct synthetic model = {.format = FORMAT_PTQ1_0, .block = 1024};
    float *rows = build(&model, inputs, outputs);
    struct trial trial = {&model.list, 1, LESSER(TOKENS, widest), widest, board};
    draw_levels(rows, &trial);
    struct logits expected = trial_reference(&trial);
    trial.length = widest;
    trial_load(&trial);
    trial.length = expected.rows;
    struct logits alone = trial_feed(&trial, 1);
    assert_near(&trial, alone, expected, EXACT);
    // A bucket's widths share their pipelines; its first and its last differ in what is idle.
    for (uint32_t i = 1; i < 2 * BUCKET_COUNT - 1 && bucket_widths[(i + 1) / 2] <= widest; i++) {
        trial.length = bucket_widths[i / 2] + i % 2;
        assert_same_bytes(&trial, trial_feed(&trial, trial.length), alone);
    }
}

static void boards_multiply_the_27b_shapes_at_every_width(void **state)
{
    trial_only_with_all();
    if (trial_device.software)
        print_message("on a CPU, the real shapes get 2 columns, and 70 of their rows the rest\n");
    for (size_t i = 0; i < board_count; i++) {
        check_every_width(boards[i].name, 5120, OUTPUTS, STEP_ROWS_MAX);
        for (size_t n = 0; n < COUNT_OF(REAL_SIZES); n++) {
            check_every_width(boards[i].name, REAL_SIZES[n][0], REAL_SIZES[n][1],
                              trial_device.software ? 2 : STEP_ROWS_MAX);
            trial_end(state);
        }
    }
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        TRIAL(every_product_takes_every_scale_and_group),
        TRIAL(rows_may_end_in_half_a_block),
        TRIAL(the_27b_shapes_are_right),
        TRIAL(an_outlier_spoils_only_its_group),
        TRIAL(weights_of_plus_two_are_right_or_refused),
        TRIAL(tilings_change_no_byte),
        TRIAL(matrix_cores_change_no_byte),
        TRIAL(every_format_multiplies),
        TRIAL(block_formats_take_any_tiling),
        TRIAL(every_block_format_multiplies_on_matrix_cores),
        TRIAL(every_format_and_packing_embeds),
        TRIAL(every_hadamard_block_is_right),
        TRIAL(boards_multiply_the_27b_shapes_at_every_width),
    };
    return trial_main(count, arguments, tests, COUNT_OF(tests));
}

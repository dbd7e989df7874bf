// The inner loops, written once for any width of vector. The file that includes this one gives
// their name, LANES, the columns of a pass, the vector types and a dozen operations on those.

#define UNROLLED(index, count)                                                                     \
    _Pragma("GCC unroll 8") for (size_t index = 0; (index) < (count); (index)++)

// Calls a loop with `columns` as a constant, so that its sums become registers.
#define WITH_COLUMNS(count, most, loop, ...)                                                       \
    (columns == (count) && (count) <= (most) ? loop(__VA_ARGS__, count) : (void)0)
#define FOR_COLUMNS(...)                                                                           \
    (WITH_COLUMNS(1, __VA_ARGS__), WITH_COLUMNS(2, __VA_ARGS__), WITH_COLUMNS(3, __VA_ARGS__),     \
     WITH_COLUMNS(4, __VA_ARGS__), WITH_COLUMNS(5, __VA_ARGS__), WITH_COLUMNS(6, __VA_ARGS__),     \
     WITH_COLUMNS(7, __VA_ARGS__), WITH_COLUMNS(8, __VA_ARGS__))

INLINE floats load(const float *values)
{
    return *(const loose_floats *)values;
}

INLINE void store(float *values, floats lanes)
{
    *(loose_floats *)values = lanes;
}

// One chunk of a tile: 16 inputs of 2 * LANES rows, unpacked once for all the columns.
INLINE void add_chunk(integers counts[][2], const uint8_t *codes, const int32_t *levels,
                      const size_t columns)
{
    const integers *packed = (const void *)codes;
    UNROLLED (line, DIVIDE_UP(2 * sizeof *packed, LINE))
        __builtin_prefetch(codes + AHEAD_BYTES + line * LINE);
    UNROLLED (plane, 4) {
        integers low = unpack_codes(packed[0], (int)plane);
        integers high = unpack_codes(packed[1], (int)plane);
        UNROLLED (column, columns) {
            integers four = spread_word(levels[4 * column + plane]);
            counts[column][0] = add_products(counts[column][0], low, four);
            counts[column][1] = add_products(counts[column][1], high, four);
        }
    }
}

INLINE void trit_loop(float (*restrict sums)[TILE_ROWS_MAX], const struct trit_pass *pass,
                      const size_t columns)
{
    const uint8_t *codes = pass->codes;
    const struct span_head *heads = (const void *)pass->activations;
    floats totals[PASS_COLUMNS_MAX][2] = {0};
    for (size_t span = 0; span < pass->spans; span++) {
        integers counts[PASS_COLUMNS_MAX][2];
        UNROLLED (column, columns)
            counts[column][0] = counts[column][1] = begin_count(heads[column].offset);
        const int32_t *levels = (const void *)(heads + columns);
        uint32_t chunks = pass->span_chunks;
        do {
            add_chunk(counts, codes, levels, columns);
            codes += 2 * sizeof(integers);
            levels += 4 * columns;
        } while (--chunks);

        const uint16_t *scales = pass->scales + (span >> pass->scale_shift) * 2 * LANES;
        UNROLLED (half, 2) {
            floats scale = load_halves(scales + half * LANES);
            UNROLLED (column, columns)
                totals[column][half] =
                    multiply_add(end_count(counts[column][half]), scale * heads[column].scale,
                                 totals[column][half]);
        }
        heads = (const void *)levels;
    }
    UNROLLED (column, columns) {
        store(sums[column], totals[column][0]);
        store(sums[column] + LANES, totals[column][1]);
    }
}

// Weights `at` and up of a step: the very values that the format's decoder gives.
INLINE floats widen(const uint8_t *step, size_t at, const enum format_id format)
{
    const uint16_t *halves = (const void *)step;
    switch (format) {
    case FORMAT_F16:
        return load_halves(halves + at);
    case FORMAT_BF16:
        return load_upper_halves(halves + at);
    case FORMAT_Q8_0:
        return load_bytes(step + 2 + at) * spread_half(halves[0]);
    default:
        return load((const float *)step + at);
    }
}

// Lanes run along the inputs. With `narrow`, only the first eight are read.
INLINE void add_dense(floats totals[][DENSE_ROWS], const struct dense_pass *pass,
                      const uint8_t *step, const float *inputs, size_t at, const bool narrow,
                      const enum format_id format, const size_t columns)
{
    floats weights[DENSE_ROWS];
    UNROLLED (row, DENSE_ROWS) {
        const uint8_t *from = step + row * pass->row_bytes;
        weights[row] = narrow ? load_eight((const float *)from + at) : widen(from, at, format);
    }
    UNROLLED (column, columns) {
        const float *from = inputs + column * pass->input_stride + at;
        floats lanes = narrow ? load_eight(from) : load(from);
        UNROLLED (row, DENSE_ROWS)
            totals[column][row] = multiply_add(weights[row], lanes, totals[column][row]);
    }
}

INLINE void add_across_lanes(float *sums, floats totals[][DENSE_ROWS], const size_t columns)
{
    UNROLLED (column, columns) {
        const floats *rows = totals[column];
        __m256 eight = _mm256_hadd_ps(_mm256_hadd_ps(fold(rows[0]), fold(rows[1])),
                                      _mm256_hadd_ps(fold(rows[2]), fold(rows[3])));
        float *own = sums + column * TILE_ROWS_MAX;
        _mm_storeu_ps(own, _mm_loadu_ps(own) +
                               (_mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1)));
    }
}

INLINE void dense_loop(const struct dense_pass *pass, const enum format_id format,
                       const size_t columns)
{
    floats totals[PASS_COLUMNS_MAX][DENSE_ROWS] = {0};
    const uint8_t *step = pass->weights;
    if (format == FORMAT_F32) {
        size_t at = 0;
        for (; at + LANES <= pass->count; at += LANES)
            add_dense(totals, pass, step, pass->inputs, at, false, format, columns);
        if (LANES > 8 && at < pass->count)
            add_dense(totals, pass, step, pass->inputs, at, true, format, columns);
    } else {
        size_t step_bytes = format == FORMAT_Q8_0 ? 2 + DENSE_STEP : 2 * DENSE_STEP;
        const uint8_t *ahead = step + (size_t)DENSE_ROWS * pass->row_bytes + AHEAD_BYTES;
        for (size_t first = 0; first < pass->count; first += DENSE_STEP, step += step_bytes) {
            UNROLLED (line, DIVIDE_UP(DENSE_ROWS * step_bytes, LINE))
                __builtin_prefetch(ahead + line * LINE);
            ahead += DENSE_ROWS * step_bytes;
            UNROLLED (i, DENSE_STEP / LANES)
                add_dense(totals, pass, step, pass->inputs + first, i * LANES, false, format,
                          columns);
        }
    }
    add_across_lanes(pass->sums, totals, columns);
}

// LANES groups of a run, one to a lane. Four products then add up whole groups, and a lane needs
// one scale.
struct woven {
    integers levels[4];
    floats scales, offsets;
};

INLINE struct woven weave(const struct level_run *run, size_t first_group)
{
    const integers *in = (const void *)(run->levels + first_group * LEVEL_GROUP);
    integers a = weave_words_low(in[0], in[1]), b = weave_words_high(in[0], in[1]);
    integers c = weave_words_low(in[2], in[3]), d = weave_words_high(in[2], in[3]);
    return (struct woven){{weave_pairs_low(a, c), weave_pairs_high(a, c), weave_pairs_low(b, d),
                           weave_pairs_high(b, d)},
                          weave_groups(load(run->scales + first_group)),
                          weave_groups(load(run->offsets + first_group))};
}

TARGET static void interleave(struct level_run *run)
{
    for (size_t group = 0; group < COUNT_OF(run->scales); group += LANES) {
        struct woven woven = weave(run, group);
        UNROLLED (i, 4)
            ((integers *)(run->levels + group * LEVEL_GROUP))[i] = woven.levels[i];
        store(run->scales + group, woven.scales);
        store(run->offsets + group, woven.offsets);
    }
}

INLINE floats add_levels(floats total, const struct woven *weights, const struct level_run *input,
                         size_t group)
{
    const integers *levels = (const void *)(input->levels + group * LEVEL_GROUP);
    integers count = spread_word(0);
    UNROLLED (i, 4)
        count = add_level_products(count, weights->levels[i], levels[i]);
    floats share = multiply_add(to_floats(count), weights->scales * load(input->scales + group),
                                weights->offsets * load(input->offsets + group));
    return total + share;
}

INLINE void level_loop(const struct level_pass *pass, const size_t columns)
{
    floats totals[PASS_COLUMNS_MAX][DENSE_ROWS];
    const struct level_run *run = pass->weights;
    for (size_t row = 0; row < DENSE_ROWS; row++) {
        floats own[PASS_COLUMNS_MAX] = {0};
        for (size_t at = 0; at < pass->runs; at++, run++) {
            for (size_t group = 0; group < COUNT_OF(run->scales); group += LANES) {
                struct woven weights = weave(run, group);
                if (LEVEL_BIAS != 0)
                    weights.offsets =
                        multiply_add(weights.scales, spread(-LEVEL_BIAS), weights.offsets);
                UNROLLED (column, columns)
                    own[column] =
                        add_levels(own[column], &weights,
                                   pass->inputs + column * pass->input_stride + at, group);
            }
        }
        UNROLLED (column, columns)
            totals[column][row] = own[column];
    }
    add_across_lanes(pass->sums, totals, columns);
}

INLINE void half_loop(const struct half_pass *pass, const size_t columns)
{
    floats totals[PASS_COLUMNS_MAX][2];
    UNROLLED (i, 2 * columns)
        totals[i / 2][i % 2] = load(pass->sums + i / 2 * HEAD_SIZE_MAX + i % 2 * LANES);
    const uint16_t *halves = pass->halves;
    for (size_t at = 0; at < pass->count; at++, halves += pass->stride) {
        __builtin_prefetch((const char *)halves + AHEAD_BYTES);
        floats low = load_halves(halves), high = load_halves(halves + LANES);
        UNROLLED (column, columns) {
            floats factor = spread(pass->factors[column * HEAD_SIZE_MAX + at]);
            totals[column][0] = multiply_add(low, factor, totals[column][0]);
            totals[column][1] = multiply_add(high, factor, totals[column][1]);
        }
    }
    UNROLLED (i, 2 * columns)
        store(pass->sums + i / 2 * HEAD_SIZE_MAX + i % 2 * LANES, totals[i / 2][i % 2]);
}

TARGET static void trits(float (*sums)[TILE_ROWS_MAX], const struct trit_pass *pass,
                         uint32_t columns)
{
    FOR_COLUMNS(PASS_COLUMNS, trit_loop, sums, pass);
}

TARGET static void dense(const struct dense_pass *pass, uint32_t columns)
{
    if (pass->format == FORMAT_F16)
        FOR_COLUMNS(DENSE_COLUMNS, dense_loop, pass, FORMAT_F16);
    else if (pass->format == FORMAT_BF16)
        FOR_COLUMNS(DENSE_COLUMNS, dense_loop, pass, FORMAT_BF16);
    else if (pass->format == FORMAT_Q8_0)
        FOR_COLUMNS(DENSE_COLUMNS, dense_loop, pass, FORMAT_Q8_0);
    else
        FOR_COLUMNS(DENSE_COLUMNS, dense_loop, pass, FORMAT_F32);
}

TARGET static void levels(const struct level_pass *pass, uint32_t columns)
{
    FOR_COLUMNS(PASS_COLUMNS, level_loop, pass);
}

TARGET static void halves(const struct half_pass *pass, uint32_t columns)
{
    FOR_COLUMNS(PASS_COLUMNS, half_loop, pass);
}

// The state is [strip of values][key][4 vectors]. A strip is still in the nearest cache for its
// second reading, and with lanes along the values no sum crosses them.
TARGET static void delta_rule(float *result, float *state, const struct delta_inputs *inputs,
                              uint32_t size)
{
    floats *strip = (void *)state, decay = spread(inputs->decay);
    for (size_t first = 0; first < size; first += (size_t)4 * LANES, strip += (size_t)4 * size) {
        floats changes[4] = {0}, results[4] = {0};
        for (size_t k = 0; k < size; k++) {
            floats key = spread(inputs->key[k]);
            UNROLLED (i, 4)
                changes[i] = multiply_add(strip[4 * k + i], key, changes[i]);
        }
        UNROLLED (i, 4)
            changes[i] =
                (load(inputs->value + first + i * LANES) - changes[i] * decay) * inputs->strength;
        for (size_t k = 0; k < size; k++) {
            floats key = spread(inputs->key[k]), query = spread(inputs->query[k]);
            UNROLLED (i, 4) {
                floats updated = multiply_add(changes[i], key, strip[4 * k + i] * decay);
                strip[4 * k + i] = updated;
                results[i] = multiply_add(updated, query, results[i]);
            }
        }
        UNROLLED (i, 4)
            store(result + first + i * LANES, results[i]);
    }
}

const struct cpu_loops LOOPS = {
    .name = NAME,
    .tile_rows = 2 * LANES,
    .pass_columns = PASS_COLUMNS,
    .dense_columns = DENSE_COLUMNS,
    .trits = trits,
    .dense = dense,
    .interleave = interleave,
    .levels = levels,
    .halves = halves,
    .delta_rule = delta_rule,
};

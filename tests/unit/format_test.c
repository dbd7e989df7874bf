// The ternary formats, against blocks that ggml's own decoders were checked on.
#include "kernels/format.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

// All of them hold these trits, with a scale of 0.5.
static int trit(uint32_t e)
{
    return (int)((e * e + e / 7) % 3) - 1;
}

static const struct {
    enum format_id id;
    const char *hex;
} examples[] = {
    {FORMAT_PQ2_0, "00 38 14 85 a6 89 20 50 14 9a 26 82 40 51 68 9a 08 02 "
                   "45 a1 69 22 08 14 85 a6 89 20 50 14 9a 26 82 40"},
    {FORMAT_Q2_0, "00 38 14 85 a6 89 20 50 14 9a 26 82 40 51 68 9a 08 02"},
    {FORMAT_PTQ1_0, "15 67 a8 05 70 5c 22 e3 ac 7b ca b6 a1 e4 29 ee "
                    "29 dd 05 52 3b 76 a7 39 ab 3d 00 38"},
    {FORMAT_TQ1_0, "47 82 90 11 98 58 1c f8 b7 6b c2 d6 85 b0 33 c8 09 53 e7 23 41 47 82 90 11 98 "
                   "58 1c f8 b7 6b c2 e4 29 ee 3d 35 f7 0d 50 15 67 a8 05 70 5c 22 e3 8f c1 e7 56 "
                   "00 38"},
    {FORMAT_TQ2_0, "58 95 09 90 19 01 a0 2a 12 21 62 56 25 42 64 06 80 a8 4a 84 88 58 95 09 90 19 "
                   "01 a0 2a 12 21 62 09 90 19 01 a0 2a 12 21 62 56 25 42 64 06 80 a8 4a 84 88 58 "
                   "95 09 90 19 01 a0 2a 12 21 62 56 25 00 38"},
    {FORMAT_Q1_0, "00 38 80 ad 04 b0 95 00 b6 12 c0 56 02 d8 4a 00 5b 09"},
};

// Both buffers are exactly as long as they must be, so that the sanitizer sees any excess.
static void known_blocks_decode(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        const struct format *format = format_find(examples[i].id);
        assert_int_equal(3 * format->block_bytes, strlen(examples[i].hex) + 1);
        uint32_t inputs = 3 * format->block_values, row_bytes = 3 * format->block_bytes;
        uint8_t *bytes = calloc(2, row_bytes);
        float *values = calloc(inputs, sizeof *values);
        for (uint32_t at = 0; at < row_bytes; at++)
            bytes[row_bytes + at] =
                (uint8_t)strtoul(examples[i].hex + 3 * (at % format->block_bytes), NULL, 16);
        matrix_decode_row(
            values,
            &(struct matrix){.format = format, .inputs = inputs, .outputs = 2, .data = bytes}, 1);
        for (uint32_t e = 0; e < inputs; e++) {
            int expected = trit(e % format->block_values);
            if (format->id == FORMAT_Q1_0 && expected == 0)
                expected = -1;
            assert_true(values[e] == 0.5F * (float)expected);
        }
        free(values);
        free(bytes);
    }
}

static void every_byte_of_ptq1_0_gives_its_digits(void **state)
{
    (void)state;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint8_t bytes[28];
        memset(bytes, (int)byte, sizeof bytes);
        struct trit_block block;
        format_find(FORMAT_PTQ1_0)->read_trits(&block, bytes, TRIT_BLOCK, 0);
        for (uint32_t e = 0; e < TRIT_BLOCK; e++) {
            uint32_t digit = e < 80 ? e / 16 : e < 120 ? (e - 80) / 8 : (e - 120) / 2;
            uint32_t fraction = byte;
            while (digit--)
                fraction = fraction * 3 % 256;
            assert_int_equal(block.codes[e / 4] >> 2 * (e % 4) & 3, fraction * 3 >> 8);
        }
    }
}

static void half_a_block_ends_in_zero_weights(void **state)
{
    (void)state;
    const uint8_t bytes[18] = {0x00, 0x38, 0xe4};
    struct trit_block block;
    format_find(FORMAT_Q2_0)->read_trits(&block, bytes, 64, 0);
    assert_int_equal(block.codes[0], 0xe4);
    assert_int_equal(block.scales[1], 0x3800);
    for (size_t i = 16; i < sizeof block.codes; i++)
        assert_int_equal(block.codes[i], 0x55);
}

static void releasing_leaves_ordinary_memory_alone(void **state)
{
    (void)state;
    static float values[4][4096];
    values[1][2048] = 7;
    matrix_release_rows(&(struct matrix){.format = format_find(FORMAT_F32),
                                         .inputs = 4096,
                                         .outputs = 4,
                                         .data = (const uint8_t *)values},
                        1, 2);
    assert_true(values[1][2048] == 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_blocks_decode),
        cmocka_unit_test(every_byte_of_ptq1_0_gives_its_digits),
        cmocka_unit_test(half_a_block_ends_in_zero_weights),
        cmocka_unit_test(releasing_leaves_ordinary_memory_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

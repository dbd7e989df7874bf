// Profiles as text, and which board gets which.
#include "board/board.h"
#include "kernels/gpu/executor.h"
#include "runtime/base/files.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static struct profile profile, other;
static struct error error;

// `rules` go before a whole profile.
static bool parse_before(const char *rules)
{
    static char text[2 * PROFILE_BYTES_MAX];
    snprintf(text, sizeof text, "%s\n%s", rules, profile_text("software"));
    return profile_parse(&profile, "test", text, &error);
}

static void errors_name_the_line_and_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[ternary]\n\nany rows 32", "line 3: expected 'condition = choice'"},
        {"[ternery]\nany = rows 32", "line 2: there is no section [ternery]"},
        {"any = rows 32", "line 1: there is no section []"},
        {"[ternary]\nany = rows 32\nany = lanes 2", "line 3: 'lanes' means nothing here"},
        {"[ternary]\nrows 4 = rows 32", "line 2: 'rows' means nothing here"},
        {"[ternary]\nany = rows 0", "line 2: rows must be from 1 to 1024, not '0'"},
        {"[ternary]\nany = rows -32", "line 2: rows must be from 1 to 1024, not '-32'"},
        {"[ternary]\nany = rows 4294967328", "line 2: rows must be from 1 to 1024"},
        {"[ternary]\nany = rows 3.5", "line 2: rows must be from 1 to 1024, not '3.5'"},
        {"[ternary]\nany = rows", "line 2: rows must be from 1 to 1024, not ''"},
        {"[ternary]\nany = cores maybe", "line 2: cores cannot be 'maybe'"},
        {"[slices]\nwidth 8 = count 2", "line 2: [slices] changes the logits"},
        {"[arithmetic]\nwidth 8 = product sad", "line 2: [arithmetic] changes the logits"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(parse_before(cases[i][0]));
        if (strncmp(error.text, cases[i][1], strlen(cases[i][1])) != 0)
            fail_msg("'%s', not '%s'", error.text, cases[i][1]);
    }
    assert_false(profile_parse(&profile, "test", "[arithmetic]\ninputs 8 = product sad", &error));
    assert_string_equal(error.text, "[arithmetic] has no rule for 'any'");
}

static void rules_past_the_limit_are_refused(void **state)
{
    (void)state;
    char rules[PROFILE_BYTES_MAX] = "[ternary]\n";
    for (int i = 0; i < PROFILE_RULES_MAX; i++)
        snprintf(rules + strlen(rules), sizeof rules - strlen(rules), "any = rows 32\n");
    assert_false(parse_before(rules));
    assert_non_null(strstr(error.text, "rules are the limit"));
}

static uint32_t rows_for(uint32_t product, uint32_t outputs, uint32_t width)
{
    const struct condition wanted = {.product = product, .outputs = outputs, .width = width};
    return profile_match(&profile, TOPIC_TERNARY, wanted, NULL)->choice.tiling.rows;
}

static void the_first_rule_that_covers_a_case_wins(void **state)
{
    (void)state;
    assert_true(parse_before(
        "[Ternary]\r\nproduct SAD = rows 1 ; a comment\r\n"
        "outputs 100, width 8 = Rows 2 # another\r\nwidth 8 = rows 3\r\nANY = rows 4"));
    assert_int_equal(rows_for(PROFILE_SAD, 100, 8), 1);
    assert_int_equal(rows_for(PROFILE_DOT, 100, 8), 2);
    assert_int_equal(rows_for(PROFILE_DOT, 101, 8), 3);
    assert_int_equal(rows_for(PROFILE_DOT, 100, 9), 4);
}

static void assert_same_rules(const struct profile *one, const struct profile *two)
{
    assert_int_equal(one->rule_count, two->rule_count);
    assert_memory_equal(one->rules, two->rules, one->rule_count * sizeof *one->rules);
}

static void every_board_has_one_that_prints_as_it_reads(void **state)
{
    (void)state;
    for (size_t i = 0; i <= board_count; i++) {
        const char *name = i < board_count ? boards[i].name : "software";
        assert_non_null(profile_text(name));
        assert_true(profile_parse(&profile, name, profile_text(name), &error));
        snprintf(profile.key, sizeof profile.key, "device 1002:13fe, driver radv Mesa 26.1");
        char text[PROFILE_BYTES_MAX];
        FILE *file = fmemopen(text, sizeof text, "w");
        profile_print(&profile, file);
        fclose(file);
        assert_true(profile_parse(&other, name, text, &error));
        assert_same_rules(&profile, &other);
        assert_string_equal(profile.key, other.key);
    }
    assert_null(profile_text("bc-250"));
}

static struct gpu_executor *open_for(const char *board)
{
    const struct executor_options options = {.board = board, .measure_only = true};
    return gpu_executor_of(gpu_executor_open(&options, &error));
}

// What a board gets is its own file's rules and no others, so editing one file reaches one board.
static void a_change_to_one_reaches_no_other(void **state)
{
    (void)state;
    for (size_t i = 0; i < board_count; i++) {
        char path[64];
        snprintf(path, sizeof path, "board/profiles/%s.ini", boards[i].name);
        struct arena arena = {0};
        const char *text = files_read_text(&arena, path, PROFILE_BYTES_MAX, &error);
        assert_true(text && profile_parse(&profile, "file", text, &error));
        arena_free(&arena);

        struct gpu_executor *changed = open_for(boards[(i + 1) % board_count].name);
        assert_true(gpu_executor_use(changed, "changed", profile_text("software"), &error));
        struct gpu_executor *own = open_for(boards[i].name);
        assert_same_rules(&own->method.profile, &profile);
        own->executor.methods->close(&own->executor);
        changed->executor.methods->close(&changed->executor);
        for (const uint16_t *id = boards[i].pci_devices; *id; id++)
            assert_ptr_equal(board_with_id(PCI_VENDOR_AMD, *id), &boards[i]);
    }
}

// A rule that a board cannot run gives way silently, so a slip would only show as slowness.
static void a_board_can_run_each_of_its_rules(void **state)
{
    (void)state;
    for (size_t i = 0; i < board_count; i++) {
        struct method method = {.features = {.subgroup = 32,
                                             .threads_max = 1024,
                                             .shared_bytes = 64 << 10,
                                             .dot = true,
                                             .core_side = 16,
                                             .core_depth = 16,
                                             .half_cores = true}};
        assert_true(profile_parse(&method.profile, "test", profile_text(boards[i].name), &error));
        method_settle(&method, false);
        for (uint32_t n = 0; n < method.profile.rule_count; n++) {
            const struct rule *rule = &method.profile.rules[n];
            if (!method_allows(&method, rule->topic, &rule->choice))
                fail_msg("%s cannot run its rule %u, in [%s]", boards[i].name, n + 1,
                         profile_topic_name(rule->topic));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_name_the_line_and_the_cause),
        cmocka_unit_test(rules_past_the_limit_are_refused),
        cmocka_unit_test(the_first_rule_that_covers_a_case_wins),
        cmocka_unit_test(every_board_has_one_that_prints_as_it_reads),
        cmocka_unit_test(a_change_to_one_reaches_no_other),
        cmocka_unit_test(a_board_can_run_each_of_its_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// The ladder's table, and the flight recorder's file through wrap-around and torn writes.
#include "runtime/watch/ladder.h"
#include "runtime/watch/recorder.h"
#include "tests/unit/scratch.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

// Troubles are l(oss), s(tart), o(ther) and z (stuck), and '+' is an engine that gets ready. Each
// gives the first letter of a rung.
static const char *climb(const char *troubles, struct means means)
{
    static char rungs[32];
    struct ladder ladder = {0};
    size_t count = 0;
    for (const char *at = troubles; *at; at++) {
        static const char letters[] = "losz";
        static const enum trouble meant[] = {TROUBLE_LOSS, TROUBLE_OTHER, TROUBLE_START,
                                             TROUBLE_STUCK};
        if (*at == '+')
            ladder_succeed(&ladder, false);
        else
            rungs[count++] =
                "ERSCF"[ladder_climb(&ladder, meant[strchr(letters, *at) - letters], means)];
    }
    rungs[count] = '\0';
    return rungs;
}

static const struct means all = {.reboot = true, .stock = true, .cpu = true};

static void failed_starts_take_the_first_rung_that_is_allowed(void **state)
{
    (void)state;
    assert_string_equal(climb("sss", all), "EER");
    assert_string_equal(climb("ssssssssss", (struct means){.stock = true, .cpu = true}),
                        "EESSSCFSSC");
    assert_string_equal(climb("sssss", (struct means){0}), "EEFFF");
    assert_string_equal(climb("ss+ss+s", all), "EEEEE");
}

static void a_board_that_cannot_reset_gets_one_try(void **state)
{
    (void)state;
    assert_string_equal(climb("ls", (struct means){.reboot = true, .reset_hangs = true}), "ER");
    assert_string_equal(climb("lsss", (struct means){.cpu = true, .reset_hangs = true}), "EEEC");
}

static void neither_a_request_nor_a_bad_file_can_cost_a_reboot_or_the_gpu(void **state)
{
    (void)state;
    assert_string_equal(climb("l+l+l+l+l+l+l+l+l+l+l+l+l", all), "EEEEESSSSSSSS");
    assert_string_equal(climb("oooo", all), "EEFF");
}

static void a_stuck_engine_leaves_only_a_reboot(void **state)
{
    (void)state;
    assert_string_equal(climb("z", all), "R");
    assert_string_equal(climb("z", (struct means){.stock = true, .cpu = true}), "F");
}

static struct arena arena;
static struct recorder recorder;
static struct error warning;

static bool reopen(void)
{
    if (recorder.ring)
        close(recorder.file);
    arena_free(&arena);
    return recorder_open(&recorder, &arena, scratch_root(), &warning);
}

static const struct entry *entry(uint64_t number)
{
    return &recorder.ring[number % RECORDER_ENTRIES];
}

static void the_recorder_wraps_and_a_torn_entry_costs_only_itself(void **state)
{
    (void)state;
    enum { COUNT = 2 * RECORDER_ENTRIES + 5 };
    assert_true(reopen());
    for (unsigned number = 1; number <= COUNT; number++) {
        char text[16];
        snprintf(text, sizeof text, "%u", number);
        recorder.mark.failed_boots = (uint8_t)number;
        recorder_add(&recorder, ENTRY_EVENT, text);
    }
    assert_true(recorder_save(&recorder));
    assert_true(reopen());
    assert_int_equal(recorder.last, COUNT);
    assert_string_equal(entry(COUNT + 1)->text, "4102"); // the oldest
    assert_int_equal(lseek(recorder.file, 0, SEEK_END), (RECORDER_ENTRIES + 1) * 256);

    assert_int_equal(pwrite(recorder.file, "x", 1, (COUNT % RECORDER_ENTRIES + 1) * 256 + 99), 1);
    assert_false(reopen());
    assert_non_null(strstr(warning.text, "was damaged"));
    assert_int_equal(recorder.last, COUNT - 1);
    assert_int_equal(recorder.mark.failed_boots, (uint8_t)(COUNT - 1));
    assert_true(reopen());

    char text[300] = "";
    memset(text, 'a', sizeof text - 1);
    recorder_add(&recorder, ENTRY_FAULT, text);
    assert_int_equal(strlen(entry(COUNT)->text) + strlen(entry(COUNT + 1)->text), strlen(text));

    struct recorder second;
    assert_false(recorder_open(&second, &arena, scratch_root(), &warning));
    assert_non_null(strstr(warning.text, "another service"));
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(failed_starts_take_the_first_rung_that_is_allowed),
        cmocka_unit_test(a_board_that_cannot_reset_gets_one_try),
        cmocka_unit_test(neither_a_request_nor_a_bad_file_can_cost_a_reboot_or_the_gpu),
        cmocka_unit_test(a_stuck_engine_leaves_only_a_reboot),
        cmocka_unit_test(the_recorder_wraps_and_a_torn_entry_costs_only_itself),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}

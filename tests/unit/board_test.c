// Board care on a fake tree, laid out as Linux 7.3's amdgpu lays out sysfs and debugfs.
#include "board/board.h"
#include "board/clocks.h"
#include "board/extra_units.h"
#include "board/pacer.h"
#include "tests/unit/scratch.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define GPU "sys/bus/pci/drivers/amdgpu/0000:04:00.0/"
#define OTHER_GPU "sys/bus/pci/drivers/amdgpu/0000:01:00.0/"
#define HWMON GPU "hwmon/hwmon3/"

static struct card card;
static struct error error;

static void put_number(const char *name, uint64_t number)
{
    char text[32];
    snprintf(text, sizeof text, "%llu\n", (unsigned long long)number);
    scratch_put(name, text);
}

static int make_tree(void **state)
{
    assert_int_equal(scratch_make(state), 0);
    scratch_put(OTHER_GPU "vendor", "0x1002\n");
    scratch_put(OTHER_GPU "device", "0x731f\n");
    scratch_put(GPU "vendor", "0x1002\n");
    scratch_put(GPU "device", "0x13fe\n");
    put_number(HWMON "temp1_input", 60000);
    assert_true(card_find(&card, scratch_root(), PCI_VENDOR_AMD, 0x13fe, &error));
    return 0;
}

static void expect_refusal(bool done, const char *words)
{
    assert_false(done);
    if (!strstr(error.text, words))
        fail_msg("'%s' lacks '%s'", error.text, words);
}

static void boards_are_known_by_exact_id(void **state)
{
    (void)state;
    assert_string_equal(board_with_id(0x1002, 0x13fe)->name, "bc250");
    assert_string_equal(board_with_id(0x1002, 0x731f)->name, "rdna1");
    assert_string_equal(board_with_id(0x1002, 0x1586)->name, "strix-halo");
    assert_string_equal(board_with_id(0x1002, 0x150e)->name, "strix-point");
    assert_string_equal(board_with_id(0x1002, 0x13ff)->name, "generic");
    assert_string_equal(board_with_id(0x10de, 0x13fe)->name, "generic");
    assert_string_equal(board_with_id(0x1002, 0)->name, "generic");
    assert_ptr_equal(board_named("bc250", &error), board_with_id(0x1002, 0x13fe));
    expect_refusal(board_named("bc-250", &error), "bc250, rdna1, strix-halo, strix-point, generic");
}

static void the_card_is_found_by_id_not_by_order(void **state)
{
    (void)state;
    assert_string_equal(card.address, "0000:04:00.0");
    expect_refusal(card_find(&card, scratch_root(), PCI_VENDOR_AMD, 0x1586, &error), "1002:1586");
}

// Others hold 1 GiB. MemAvailable is as low as it is while TTM's pool keeps a dead engine's pages.
static uint64_t budget_mib(uint64_t carve_out, uint64_t gtt, uint64_t ram, bool integrated)
{
    char meminfo[512];
    snprintf(meminfo, sizeof meminfo,
             "MemTotal:       %8llu kB\nMemFree:          100000 kB\nMemAvailable:     200000 kB\n"
             "Active(anon):     524288 kB\nInactive(anon):   262144 kB\n"
             "Active(file):      90000 kB\nSUnreclaim:       262144 kB\n",
             (unsigned long long)ram * 1024);
    scratch_put("proc/meminfo", meminfo);
    put_number(GPU "mem_info_vram_total", carve_out * MIB);
    put_number(GPU "mem_info_vram_used", 16 * MIB);
    put_number(GPU "mem_info_gtt_total", gtt * MIB);
    put_number(GPU "mem_info_gtt_used", 32 * MIB);
    uint64_t bytes;
    assert_true(card_memory_budget(&card, integrated, &bytes, &error));
    assert_int_not_equal(bytes, 0);
    return bytes / MIB;
}

static void the_budget_is_the_carve_out_and_the_lesser_of_gtt_and_ram(void **state)
{
    (void)state;
    uint64_t bytes;
    expect_refusal(card_memory_budget(&card, true, &bytes, &error), "mem_info_vram_total");
    assert_int_equal(budget_mib(512, 7600, 15200, true), 368 + 7568);   // GTT as it ships
    assert_int_equal(budget_mib(512, 16384, 15200, true), 368 + 13120); // GTT raised past RAM
    assert_int_equal(budget_mib(8192, 3750, 7500, true), 8048 + 3718);  // the stock BIOS split
    assert_int_equal(budget_mib(8192, 16384, 32768, false), 8048);      // a card in a slot
    assert_int_equal(budget_mib(64, 512, 1024, true), 0);
}

static void sensors_give_units_and_refuse_nonsense(void **state)
{
    (void)state;
    static const struct {
        enum sensor sensor;
        const char *file;
        uint64_t good, nonsense;
        double value;
    } cases[] = {
        {SENSOR_CELSIUS, HWMON "temp1_input", 67000, 655000, 67},
        {SENSOR_CELSIUS, HWMON "temp1_input", 101000, 0, 101},
        {SENSOR_MEGAHERTZ, HWMON "freq1_input", 1500000000, 65535000000, 1500},
        {SENSOR_MILLIVOLTS, HWMON "in0_input", 925, 65535, 925},
        {SENSOR_WATTS, HWMON "power1_average", 101000000, 4000000000, 101},
    };
    struct sensors sensors;
    assert_true(sensors_find(&sensors, &card, &error));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double value;
        put_number(cases[i].file, cases[i].good);
        assert_true(sensors_read(&sensors, cases[i].sensor, &value, &error));
        assert_true(value == cases[i].value);
        put_number(cases[i].file, cases[i].nonsense);
        expect_refusal(sensors_read(&sensors, cases[i].sensor, &value, &error), "outside");
        scratch_put(cases[i].file, "");
        expect_refusal(sensors_read(&sensors, cases[i].sensor, &value, &error), "no number");
    }
}

struct heat {
    double now, celsius, peak, worked;
};

// A chip that would settle at `unpaced` degrees under full load, with a lag of 20 seconds.
static void work_for(struct pacer *pacer, struct heat *heat, double seconds, double unpaced)
{
    const double step = 0.25, idle = 50, lag = 20;
    heat->peak = heat->worked = 0;
    for (double end = heat->now + seconds; heat->now < end;) {
        heat->celsius += (unpaced - heat->celsius) * step / lag;
        heat->peak = GREATER(heat->peak, heat->celsius);
        put_number(HWMON "temp1_input", (uint64_t)heat->celsius * 1000);
        double rest = pacer_rest(pacer, heat->now + step, step);
        heat->celsius += (idle - heat->celsius) * rest / lag;
        heat->now += step + rest;
        heat->worked += step / seconds;
    }
}

static void pacing_holds_the_limit_and_costs_no_more_than_it_must(void **state)
{
    (void)state;
    struct pacer pacer = {.celsius_limit = 85};
    struct heat heat = {.celsius = 50};
    assert_true(sensors_find(&pacer.sensors, &card, &error));
    work_for(&pacer, &heat, 100, 84);
    assert_true(heat.worked > 0.999);

    work_for(&pacer, &heat, 200, 107); // as reported for 40 units at 2000 MHz
    assert_true(heat.peak < 90);
    assert_true(heat.worked > 0.6); // (85 - 50) / (107 - 50) is 0.61

    double share = pacer.rest_share;
    put_number(HWMON "temp1_input", 0);
    assert_true(pacer_rest(&pacer, heat.now + 2, 0.1) > 0);
    assert_true(pacer.rest_share == share);

    work_for(&pacer, &heat, 100, 70);
    assert_true(pacer.rest_share == 0);
}

struct smu {
    long megahertz, millivolts; // 0 mV: the firmware chooses
};

// The least voltage that owners run at a clock.
static void expect_safe(struct smu smu)
{
    static const struct smu curve[] = {{1000, 800}, {1175, 850}, {1500, 900},
                                       {1700, 920}, {1850, 930}, {2000, 960}};
    assert_in_range(smu.megahertz, 1000, smu.millivolts ? 2000 : 1500);
    const struct smu *least = curve;
    while (least->megahertz < smu.megahertz)
        least++;
    if (smu.millivolts)
        assert_in_range(smu.millivolts, least->millivolts, 1000);
}

// Obeys commands as cyan_skillfish_od_edit_dpm_table() does: the clock first, then the voltage.
static void obey(struct smu *smu, int commands)
{
    char text[256] = "";
    struct smu staged = {0};
    assert_true(read(commands, text, sizeof text - 1) > 0);
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        if (strcmp(line, "c") == 0) {
            smu->megahertz = staged.megahertz;
            expect_safe(*smu);
            smu->millivolts = staged.millivolts;
            expect_safe(*smu);
        } else if (strcmp(line, "r") == 0) {
            staged = (struct smu){1500, 0};
        } else {
            assert_memory_equal(line, "vc 0 ", 5);
            staged.megahertz = strtol(line + 5, &line, 10);
            staged.millivolts = strtol(line, NULL, 10);
        }
    }
}

static void every_change_of_clocks_passes_through_safe_pairs_only(void **state)
{
    (void)state;
    static const struct smu meant[] = {[CLOCKS_STOCK] = {1500, 0},
                                       [CLOCKS_COOL] = {1175, 850},
                                       [CLOCKS_FAST] = {1700, 925},
                                       [CLOCKS_FASTEST] = {2000, 1000}};
    expect_refusal(clocks_set(&card, CLOCKS_FAST, &error), "needs root");
    assert_int_equal(mkfifo(scratch_path(GPU "pp_od_clk_voltage"), 0600), 0);
    int commands = open(scratch_path(GPU "pp_od_clk_voltage"), O_RDWR | O_NONBLOCK);
    for (enum clocks from = CLOCKS_STOCK; from <= CLOCKS_FASTEST; from++) {
        for (enum clocks to = CLOCKS_STOCK; to <= CLOCKS_FASTEST; to++) {
            struct smu smu = meant[from];
            assert_true(clocks_set(&card, to, &error));
            obey(&smu, commands);
            assert_memory_equal(&smu, &meant[to], sizeof smu);
        }
    }
    assert_true(clocks_set(&card, CLOCKS_UNTOUCHED, &error));
    card.board = board_named("strix-halo", &error);
    expect_refusal(clocks_set(&card, CLOCKS_FAST, &error), "is for the BC-250");
    char byte;
    assert_int_equal(read(commands, &byte, 1), -1);
    close(commands);
}

static void extra_units_are_routed_in_all_four_arrays(void **state)
{
    (void)state;
    expect_refusal(extra_units_enable(&card, &error), "needs root, debugfs");
    int registers = memfd_create("registers", 0); // no disk holds a file of 2^62 bytes
    char target[32];
    snprintf(target, sizeof target, "/proc/self/fd/%d", registers);
    assert_int_equal(symlink(target, scratch_path("sys/kernel/debug/dri/0000:04:00.0/amdgpu_regs")),
                     0);

    static const off_t arrays[] = {0x403ff00000000000, 0x403ff00400000000, 0x403ff00001000000,
                                   0x403ff00401000000};
    static const struct {
        off_t at;
        uint32_t stock, enabled;
    } changes[] = {{0x89bc, 0xfff80000, 0}, {0x935c, 0x07, 0x1f}, {0x3b14c, 0x03, 0x1f}};
    for (size_t i = 0; i < 12; i++)
        assert_int_equal(
            pwrite(registers, &changes[i % 3].stock, 4, arrays[i / 3] + changes[i % 3].at), 4);
    assert_true(extra_units_enable(&card, &error));
    for (size_t i = 0; i < 12; i++) {
        uint32_t value;
        assert_int_equal(pread(registers, &value, 4, arrays[i / 3] + changes[i % 3].at), 4);
        assert_int_equal(value, changes[i % 3].enabled);
    }
    card.board = board_named("rdna1", &error);
    expect_refusal(extra_units_enable(&card, &error), "is for the BC-250");
    close(registers);
}

#define ON_TREE(test) cmocka_unit_test_setup_teardown(test, make_tree, scratch_remove)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(boards_are_known_by_exact_id),
        ON_TREE(the_card_is_found_by_id_not_by_order),
        ON_TREE(the_budget_is_the_carve_out_and_the_lesser_of_gtt_and_ram),
        ON_TREE(sensors_give_units_and_refuse_nonsense),
        ON_TREE(pacing_holds_the_limit_and_costs_no_more_than_it_must),
        ON_TREE(every_change_of_clocks_passes_through_safe_pairs_only),
        ON_TREE(extra_units_are_routed_in_all_four_arrays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// The memory plan against an executor of round sizes, and the host's memory on a fake tree.
#include "runtime/engine/host_memory.h"
#include "runtime/engine/plan.h"
#include "tests/unit/scratch.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

// 1,000 MiB of weights, 100 for a slot, and 9 + 1 for a page.
static struct footprint measure(const struct executor *executor, const struct op_list *ops,
                                const struct capacity *capacity)
{
    (void)executor, (void)ops;
    return (struct footprint){1000 * MIB, 9 * MIB * capacity->pages, 100 * MIB * capacity->slots,
                              MIB * capacity->pages};
}

static struct plan plan;
static struct error error;
static bool one_ram;

static bool try_plan(uint32_t slots, uint32_t context, uint64_t host_mib, uint64_t gpu_mib)
{
    static const struct executor_methods methods = {.measure = measure};
    static const struct executor executor = {.methods = &methods, .device = "the box"};
    struct demand demand = {slots, context, 100 * PAGE_TOKENS, 512, slots, 50 * MIB, "--this"};
    return plan_make(&plan, &executor, NULL, &demand,
                     (struct budget){host_mib * MIB, gpu_mib * MIB, one_ram}, &error);
}

static void the_default_context_is_the_largest_that_fits(void **state)
{
    (void)state;
    assert_true(try_plan(2, 0, 64, 1500));
    assert_int_equal(plan.context, 30 * PAGE_TOKENS);
    assert_int_equal(plan.sequence, 30 * PAGE_TOKENS);
    assert_int_equal(plan_total(&plan), 1500 * MIB);
    assert_true(try_plan(2, 0, 64, 1499));
    assert_int_equal(plan.capacity.pages, 29);
}

static void on_an_apu_the_service_counts_against_the_gpu(void **state)
{
    (void)state;
    one_ram = true;
    assert_true(try_plan(2, 0, 64, 1500));
    one_ram = false;
    assert_int_equal(plan.capacity.pages, 25);
    assert_int_equal(plan_total(&plan), 1500 * MIB);
}

static void the_default_context_is_no_more_than_the_slots_can_use(void **state)
{
    (void)state;
    assert_true(try_plan(2, 0, 64, 100000));
    assert_int_equal(plan.capacity.pages, 200);
    assert_int_equal(plan.capacity.sequence_pages, 100);
}

static void only_a_context_that_is_asked_for_takes_all_of_the_host(void **state)
{
    (void)state;
    assert_true(try_plan(2, 0, 2005, 0));
    assert_int_equal(plan.capacity.pages, 31);
    assert_true(try_plan(2, 0, 1505, 0));
    assert_int_equal(plan.capacity.pages, 10);
    assert_true(try_plan(2, 75 * PAGE_TOKENS - 1, 2005, 0));
    assert_int_equal(plan_total(&plan), 2000 * MIB);
    assert_int_equal(plan.sequence, 75 * PAGE_TOKENS - 1);
}

static void a_refusal_names_the_sizes_and_the_remedy(void **state)
{
    (void)state;
    assert_false(try_plan(2, 31 * PAGE_TOKENS, 64, 1500));
    assert_string_equal(error.text, "a context of 3968 tokens needs 1.47 GiB in all, but 1.46 GiB "
                                    "is free on the box: enough for 3840 tokens; lower --this");
    assert_false(try_plan(8, 0, 64, 1500));
    assert_string_equal(error.text,
                        "the model needs at least 1.77 GiB (1000.0 MiB of weights), but 1.46 GiB "
                        "is free on the box; use a smaller model, or lower --this");
    assert_false(try_plan(1, 0, 900, 0));
    assert_string_equal(error.text, "the model needs at least 1.13 GiB (1000.0 MiB of weights), "
                                    "but 900.0 MiB is free on the box; use a smaller model");
    assert_false(try_plan(1, 0, 40, 1500));
    assert_string_equal(
        error.text,
        "requests need 50.0 MiB beside the model, but 40.0 MiB is free on the host; lower --this");
}

static void the_tightest_control_group_limits_the_host(void **state)
{
    (void)state;
    scratch_put("proc/meminfo", "MemTotal:       16000 kB\nMemAvailable:    8000 kB\n");
    assert_int_equal(host_memory_available(scratch_root()), 8000 * KIB);

    scratch_put("proc/self/cgroup", "0::/system.slice/trivet.service\n");
    scratch_put("sys/fs/cgroup/system.slice/trivet.service/memory.max", "max\n");
    assert_int_equal(host_memory_available(scratch_root()), 8000 * KIB);

    scratch_put("sys/fs/cgroup/system.slice/memory.max", "5000\n");
    scratch_put("sys/fs/cgroup/system.slice/memory.current", "3000\n");
    scratch_put("sys/fs/cgroup/system.slice/memory.stat",
                "anon 1800\nfile 1200\ninactive_file 1000\nactive_file 200\n");
    assert_int_equal(host_memory_available(scratch_root()), 3200);

    scratch_put("sys/fs/cgroup/memory.max", "3100\n"); // a container's
    assert_int_equal(host_memory_available(scratch_root()), 3100);

    scratch_put("proc/self/cgroup", "5:cpu,cpuacct:/box\n4:memory:/box\n");
    scratch_put("sys/fs/cgroup/memory/box/memory.limit_in_bytes", "900\n");
    scratch_put("sys/fs/cgroup/memory/box/memory.usage_in_bytes", "1000\n");
    assert_int_equal(host_memory_available(scratch_root()), 0);
    scratch_put("sys/fs/cgroup/memory/box/memory.stat", "total_inactive_file 300\n");
    assert_int_equal(host_memory_available(scratch_root()), 200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_context_is_the_largest_that_fits),
        cmocka_unit_test(on_an_apu_the_service_counts_against_the_gpu),
        cmocka_unit_test(the_default_context_is_no_more_than_the_slots_can_use),
        cmocka_unit_test(only_a_context_that_is_asked_for_takes_all_of_the_host),
        cmocka_unit_test(a_refusal_names_the_sizes_and_the_remedy),
        cmocka_unit_test(the_tightest_control_group_limits_the_host),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}

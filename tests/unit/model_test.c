// Seeded damage to a real header. Each file is refused with a remedy, or is safe to run.
#include "kernels/executor.h"
#include "runtime/model/model.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

static uint8_t original[MIB];
static size_t file_bytes, header_bytes;
static int copy;
static char path[32];

static int make_copy(void **state)
{
    (void)state;
    int file = open("tests/data/tiny/qwen35-had1-mtp.Q2_0.gguf", O_RDONLY);
    assert_true(file >= 0);
    file_bytes = (size_t)read(file, original, sizeof original);
    close(file);
    copy = memfd_create("model", 0);
    assert_int_equal(write(copy, original, file_bytes), file_bytes);
    snprintf(path, sizeof path, "/proc/self/fd/%d", copy);

    struct gguf gguf;
    struct error error;
    assert_true(gguf_open(&gguf, path, &error));
    header_bytes = file_bytes;
    for (uint32_t i = 0; i < gguf.tensor_count; i++)
        header_bytes -= gguf.tensors[i].room;
    gguf_close(&gguf);
    return 0;
}

static void run_one_token(const struct op_list *ops)
{
    struct error error;
    struct executor *executor = cpu_executor_open(&(struct executor_options){.threads = 1}, &error);
    uint32_t zero = 0, token = ops->vocabulary - 1;
    struct step step = {1, &(struct run){.rows = 1, .pages = &zero}, 1, &token, 1, &zero};
    assert_true(
        executor->methods->load(executor, ops, &(struct capacity){1, 1, 1, 1, 1, 0}, &error));
    assert_true(executor->methods->forward(executor, &step, &error));
    executor->methods->close(executor);
}

static bool opens(void)
{
    struct model model;
    struct error error;
    if (!model_open(&model, path, &error)) {
        assert_non_null(strstr(error.text, "; "));
        return false;
    }
    run_one_token(&model.ops);
    model_close(&model);
    return true;
}

static void damaged_headers(void **state)
{
    (void)state;
    enum { TRIALS = 3000 };
    static const uint64_t edges[] = {0, 1, 2, 8, 42, 1U << 31, UINT32_MAX, 1ULL << 61, UINT64_MAX};
    uint32_t opened = 0;
    for (uint32_t trial = 0; trial < TRIALS; trial++) {
        size_t at = draw_hash(trial, 0, 0) % header_bytes, size = 1U << draw_hash(trial, 0, 1) % 4;
        uint64_t bits = size == 1 ? original[at] ^ 1U << draw_hash(trial, 0, 2) % 8
                                  : edges[draw_hash(trial, 0, 2) % COUNT_OF(edges)];
        assert_int_equal(pwrite(copy, &bits, size, (off_t)at), size);
        opened += opens();
        assert_int_equal(pwrite(copy, original + at, size, (off_t)at), size);
    }
    assert_in_range(opened, 1, TRIALS / 2);
}

// The draft block comes last, and is not run; a file cut within it is refused all the same.
static void cut_files(void **state)
{
    (void)state;
    assert_true(opens());
    for (size_t size = file_bytes; size > 0;) {
        size -= size > header_bytes + 1000 && size < file_bytes - 2000 ? 997 : LESSER(size, 5);
        assert_int_equal(ftruncate(copy, (off_t)size), 0);
        assert_false(opens());
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_headers),
        cmocka_unit_test(cut_files),
    };
    return cmocka_run_group_tests(tests, make_copy, NULL);
}

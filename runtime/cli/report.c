#include "runtime/cli/report.h"

#include <stdio.h>

// The largest benchmark has 8,192 cells, and a cell takes under 1 KiB.
#define POOL_BYTES (16 * MIB)

void report_begin(struct report_json *json, const struct runner *runner)
{
    *json = (struct report_json){0};
    yyjson_alc_pool_init(&json->pool, TAKE(&json->arena, char, POOL_BYTES), POOL_BYTES);
    json->doc = yyjson_mut_doc_new(&json->pool);
    json->root = yyjson_mut_obj(json->doc);
    yyjson_mut_doc_set_root(json->doc, json->root);
    if (!runner)
        return;
    yyjson_mut_obj_add_str(json->doc, json->root, "model", runner->model.name);
    yyjson_mut_obj_add_str(json->doc, json->root, "device", runner->executor->device);
}

void report_end(struct report_json *json)
{
    yyjson_write_flag flags = YYJSON_WRITE_INF_AND_NAN_AS_NULL | YYJSON_WRITE_ALLOW_INVALID_UNICODE;
    yyjson_mut_write_fp(stdout, json->doc, flags, &json->pool, NULL);
    putchar('\n');
    arena_free(&json->arena);
}

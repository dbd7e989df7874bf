// What --json prints: one object, which opens with the model and the device.
#pragma once

#include "runtime/engine/runner.h"

#include <yyjson.h>

struct report_json {
    yyjson_mut_doc *doc;
    yyjson_mut_val *root;
    yyjson_alc pool;
    struct arena arena;
};

// `runner` is NULL if none could be opened.
void report_begin(struct report_json *json, const struct runner *runner);
void report_end(struct report_json *json);

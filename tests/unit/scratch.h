// A folder of files that lasts for one test.
#pragma once

// For cmocka's set-up and tear-down.
int scratch_make(void **state);
int scratch_remove(void **state);

const char *scratch_root(void);

// Each makes the folders on the way, and returns the whole path, which lasts until the next call.
const char *scratch_path(const char *name);
const char *scratch_put(const char *name, const char *text);

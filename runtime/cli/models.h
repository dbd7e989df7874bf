// The models that the console offers: those in --model-dir, or else beside the owner's MODEL.
#pragma once

#include "runtime/base/settings.h"

bool models_list(const struct settings *owners, const char *served, struct error *error);

// Turns a file's name, with or without ".gguf", or its path into a whole path, if it can be served.
bool models_choose(const struct settings *owners, char name[static SETTING_TEXT_MAX],
                   struct error *error);

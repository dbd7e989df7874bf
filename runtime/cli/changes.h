// Settings changed from the console. They are a list of NAME=VALUE lines, laid in order over the
// settings that the owner started the service with, so a roll-back only drops the last line.
#pragma once

#include "runtime/watch/errand.h"

// At the service's start: notes the owner's settings, and adds the stored changes that no flag
// overrules. Trouble with those is a warning.
void changes_restore(struct settings *settings);

// Errands.
bool changes_show(const struct errand_call *call, struct error *error);
bool changes_set(const struct errand_call *call, struct error *error);
bool changes_roll_back(const struct errand_call *call, struct error *error);
bool changes_store(const struct errand_call *call, struct error *error);
bool changes_list_models(const struct errand_call *call, struct error *error);
bool changes_switch_model(const struct errand_call *call, struct error *error);

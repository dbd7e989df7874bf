// Work that needs watch's privileges or may block. A disposable fork of watch does it, with the
// asker's pipe as its standard output and error.
#pragma once

#include "runtime/watch/link.h"
#include "runtime/watch/recorder.h"

struct errand_call {
    struct settings *settings; // the service's, as the owner gave them; the child's own copy
    const char *argument;      // from the front, so not to be trusted
    const struct status *status;
    const struct plan *plan; // of the latest engine; NULL if there has been none
    const struct recorder *recorder;
    const struct device_facts *device; // of the GPU, if an engine has used one
};

struct errand {
    // On false, "error: " and the error are printed. NULL where this build cannot do it.
    bool (*run)(const struct errand_call *call, struct error *error);
    // The engine is stopped for as long as it runs, and requests wait.
    bool needs_device;
    // Once it has succeeded, front and engine drain and start again with the settings as it left
    // them, but for the sockets, the key and the state folder. If they cannot, the old ones return.
    bool changes_settings;
    // Nobody waits for it: it has no deadline, and its log lines go to the service's log.
    bool is_unseen;
};

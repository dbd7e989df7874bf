#include "runtime/base/pulse.h"

static _Alignas(64) struct pulse unheard;

struct pulse *pulse = &unheard;

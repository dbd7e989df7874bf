// Why a request gets no answer, apart from how a protocol spells that.
#pragma once

#include "runtime/base/error.h"

// A fault that would recur is a 4xx, since clients repeat a request after a 5xx.
struct refusal {
    int status;        // of HTTP; 0 while there is nothing to refuse
    const char *code;  // for programs
    const char *field; // of the request; may be NULL
    struct error why;
};

// `return REFUSE(...)`, like FAIL.
#define REFUSE(refusal, status_, code_, field_, ...)                                               \
    ((refusal)->status = (status_), (refusal)->code = (code_), (refusal)->field = (field_),        \
     FAIL(&(refusal)->why, __VA_ARGS__))

#define REFUSE_FIELD(refusal, field, ...) REFUSE(refusal, 400, "invalid_value", field, __VA_ARGS__)
#define REFUSE_UNSUPPORTED(refusal, field, ...)                                                    \
    REFUSE(refusal, 400, "unsupported_parameter", field, __VA_ARGS__)
#define REFUSE_SIZE(refusal, what, limit)                                                          \
    REFUSE(refusal, 413, "request_too_large", NULL, "%s is past the limit of %d bytes", what, limit)
#define REFUSE_NO_ROOM(refusal)                                                                    \
    REFUSE(refusal, 503, "overloaded", NULL,                                                       \
           "the memory set aside for requests is in use; try again shortly")

/* A failure in words, for a person: one line with the cause and, where there is one, the cure. */
#pragma once

#include "base/util.h"

struct error {
    char text[640];
};

/* Fill `error`, which may be NULL, and return `code`: `return error_set(error, -EINVAL, "...")`. */
int error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);

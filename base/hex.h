/* Bytes as lower-case hexadecimal digits. */
#pragma once

#include "base/util.h"

void hex_write(const void *bytes, size_t len, char *out); /* 2 * len digits and a NUL */
char *hex_encode(const void *bytes, size_t len);          /* the same, to be freed */

/* False unless `hex` is exactly 2 * len digits. */
bool hex_decode(const char *hex, void *out, size_t len);

/* A back end around another whose listings lack the modes, owners, times and symlinks that its HEADs bring.
 * It completes each page with a HEAD for each entry, many at a time, and remembers the answers for files. */
#pragma once

#include "backend/backend.h"

/* The filter owns `inner`, which must have a probe. */
struct backend *posix_filter_open(struct backend *inner);

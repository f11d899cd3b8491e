/* Record marking (RFC 5531, section 11): cutting a TCP stream into calls. No I/O. */
#pragma once

#include "base/buf.h"

#define RECORD_MAX (MIB + 16 * KIB) /* the largest WRITE, and room for its header */
enum { RECORD_MARK_SIZE = 4 };
#define RECORD_LAST 0x80000000u

/* A zeroed framer is at the start of a record. */
struct framer {
    struct buf fragments; /* those of a record that came in several */
    bool delivered;
};

struct record {
    const char *bytes; /* NULL if no record is complete */
    size_t len;
};

/* Take whole fragments from the start of `bytes`, up to the end of one record, which stays valid until the
 * next call. Returns how many bytes it took, or -EMSGSIZE. */
ssize_t framer_next(struct framer *framer, const char *bytes, size_t len, struct record *record);

/* How long `bytes` must be to hold its first fragment, as far as it tells. */
size_t framer_wants(const char *bytes, size_t len);

void framer_free(struct framer *framer);

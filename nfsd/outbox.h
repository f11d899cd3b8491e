/* Replies on their way to one socket: bytes in memory, and cached extents that go out by sendfile. */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "cache/extent.h"

/* A zeroed outbox is empty. */
struct outbox {
    struct list parcels;
    size_t memory;
};

void outbox_add(struct outbox *outbox, const void *bytes, size_t len);
void outbox_add_extent(struct outbox *outbox, struct cache_extent *extent); /* consumes it */

/* Send what the socket takes. Returns how many bytes that was, or a negative errno, after which the
 * stream is beyond repair. */
ssize_t outbox_send(struct outbox *outbox, int fd);

void outbox_clear(struct outbox *outbox);

static inline bool outbox_empty(const struct outbox *outbox)
{
    return outbox->parcels.len == 0;
}

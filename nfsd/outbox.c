#include "nfsd/outbox.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

enum { PARCEL_LEAST = 3000, PARCEL_BATCH = 100 * 1000 };

/* Bytes, then perhaps an extent. */
struct parcel {
    struct link link;
    struct cache_extent extent;
    size_t sent, len, size;
    char bytes[];
};

static struct parcel *parcel_with_room(struct outbox *outbox, size_t len)
{
    struct parcel *last = link_entry(outbox->parcels.last, struct parcel, link);
    bool open = last && !last->extent.file;

    if (open && last->size - last->len >= len)
        return last;

    /* A parcel that filled up shows a batch in the making, which should leave in one send. */
    size_t size = MAX(len, open ? PARCEL_BATCH : PARCEL_LEAST);
    struct parcel *parcel = xmalloc(sizeof *parcel + size);
    *parcel = (struct parcel){ .size = size };
    list_append(&outbox->parcels, &parcel->link);
    outbox->memory += size;
    return parcel;
}

void outbox_add(struct outbox *outbox, const void *bytes, size_t len)
{
    if (len == 0)
        return;
    struct parcel *parcel = parcel_with_room(outbox, len);
    memcpy(parcel->bytes + parcel->len, bytes, len);
    parcel->len += len;
}

void outbox_add_extent(struct outbox *outbox, struct cache_extent *extent)
{
    parcel_with_room(outbox, 0)->extent = *extent;
    *extent = (struct cache_extent){ 0 };
}

static void drop_first(struct outbox *outbox)
{
    struct parcel *parcel = list_pop(&outbox->parcels, struct parcel, link);

    outbox->memory -= parcel->size;
    cache_extent_release(&parcel->extent);
    free(parcel);
}

/* Send the bytes of the leading parcels, as far as the first extent. */
static ssize_t send_bytes(struct parcel *first, int fd)
{
    struct iovec parts[16];
    struct msghdr message = { .msg_iov = parts };
    bool extent_follows = false;

    for (struct parcel *parcel = first; parcel && !extent_follows && message.msg_iovlen < ARRAY_LEN(parts);
         parcel = link_entry(parcel->link.next, struct parcel, link)) {
        parts[message.msg_iovlen++] =
            (struct iovec){ parcel->bytes + parcel->sent, parcel->len - parcel->sent };
        extent_follows = parcel->extent.file != NULL;
    }
    ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL | (extent_follows ? MSG_MORE : 0));
    if (sent < 0)
        return -errno;

    size_t left = (size_t)sent;
    for (struct parcel *parcel = first; parcel && left;
         parcel = link_entry(parcel->link.next, struct parcel, link)) {
        size_t own = MIN(left, parcel->len - parcel->sent);
        parcel->sent += own;
        left -= own;
    }
    return sent;
}

static ssize_t send_extent(struct cache_extent *extent, int fd)
{
    off_t offset = extent->offset;
    ssize_t sent = sendfile(fd, cache_extent_fd(extent), &offset, extent->len);
    int err = sent < 0 ? -errno : sent == 0 ? -EIO : 0;

    if (err == -EIO)
        cache_extent_failed(extent);
    if (err)
        return err;
    extent->offset += (uint32_t)sent;
    extent->len -= (uint32_t)sent;
    return sent;
}

ssize_t outbox_send(struct outbox *outbox, int fd)
{
    ssize_t total = 0;

    for (struct parcel *parcel; (parcel = list_first(&outbox->parcels, struct parcel, link));) {
        if (parcel->sent == parcel->len && parcel->extent.len == 0) {
            drop_first(outbox);
            continue;
        }
        ssize_t sent = parcel->sent < parcel->len ? send_bytes(parcel, fd) : send_extent(&parcel->extent, fd);
        if (sent < 0)
            return sent == -EAGAIN ? total : sent;
        total += sent;
    }
    return total;
}

void outbox_clear(struct outbox *outbox)
{
    while (!outbox_empty(outbox))
        drop_first(outbox);
}

#include "nfsd/framer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

static uint32_t read_mark(const char *bytes)
{
    uint32_t mark;

    memcpy(&mark, bytes, sizeof mark);
    return ntohl(mark);
}

size_t framer_wants(const char *bytes, size_t len)
{
    return RECORD_MARK_SIZE + (len < RECORD_MARK_SIZE ? 0 : read_mark(bytes) & ~RECORD_LAST);
}

ssize_t framer_next(struct framer *framer, const char *bytes, size_t len, struct record *record)
{
    size_t taken = 0;

    if (framer->delivered)
        framer_free(framer);
    *record = (struct record){ 0 };
    while (!record->bytes && len - taken >= RECORD_MARK_SIZE) {
        uint32_t mark = read_mark(bytes + taken);
        struct record fragment = { bytes + taken + RECORD_MARK_SIZE, mark & ~RECORD_LAST };

        if (framer->fragments.len + fragment.len > RECORD_MAX)
            return -EMSGSIZE;
        if (len - taken - RECORD_MARK_SIZE < fragment.len)
            break;
        taken += RECORD_MARK_SIZE + fragment.len;
        if ((mark & RECORD_LAST) && !framer->fragments.len) {
            *record = fragment;
            break;
        }
        buf_add(&framer->fragments, fragment.bytes, fragment.len);
        if (mark & RECORD_LAST) {
            *record = (struct record){ framer->fragments.data, framer->fragments.len };
            framer->delivered = true;
        }
    }
    return (ssize_t)taken;
}

void framer_free(struct framer *framer)
{
    buf_free(&framer->fragments);
    framer->delivered = false;
}

/* A stream gives the same records however it is cut into reads. The first byte is the size of a read. */
#include <string.h>

#include "nfsd/framer.h"
#include "tests/fuzz/fuzz.h"

static struct buf records_of(const char *stream, size_t len, size_t step)
{
    struct framer framer = { 0 };
    struct buf all = { 0 };
    struct record record = { 0 };

    for (size_t used = 0, have = 0; have < len || record.bytes;) {
        have = record.bytes ? have : MIN(have + step, len);
        char *unread = xmemdup(stream + used, have - used); /* so that reading past it is caught */
        ssize_t taken = framer_next(&framer, unread, have - used, &record);
        if (taken >= 0 && record.bytes) {
            buf_printf(&all, "%zu:", record.len);
            buf_add(&all, record.bytes, record.len);
        }
        free(unread);
        if (taken < 0) {
            buf_add_text(&all, "refused");
            break;
        }
        used += (size_t)taken;
        REQUIRE(used <= have);
        REQUIRE(record.bytes || framer_wants(stream + used, have - used) > have - used);
    }
    framer_free(&framer);
    return all;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (len == 0)
        return 0;
    struct buf whole = records_of((const char *)data + 1, len - 1, len);
    struct buf pieces = records_of((const char *)data + 1, len - 1, data[0] + 1u);
    REQUIRE(whole.len == pieces.len && (whole.len == 0 || memcmp(whole.data, pieces.data, whole.len) == 0));
    buf_free(&whole);
    buf_free(&pieces);
    return 0;
}

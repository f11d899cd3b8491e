/* A forged handle is refused, or reads a file that is served. The first two bytes choose a real handle and a
 * change of its length; the rest flips its bits. */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/rig.h"
#include "xdr/nfs3.h"

enum { READ_DATA_AT = RIG_REPLY_HEADER + 104 };

static bool holds(const struct buf *reply, const char *content)
{
    return word_at(reply, READ_DATA_AT - 4) == strlen(content) &&
           memcmp(reply->data + READ_DATA_AT, content, strlen(content)) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (len < 2)
        return 0;
    rig_prepare();
    struct fs_handle handle = rig_handles[data[0] % RIG_HANDLES];
    handle.len = (handle.len + data[1]) % (FS_HANDLE_MAX + 1);
    for (size_t i = 0; i < MIN(len - 2, FS_HANDLE_MAX); i++)
        handle.bytes[i] ^= data[2 + i];

    struct buf message = rig_header(NFS_PROGRAM, NFSPROC3_READ);
    add_opaque(&message, handle.bytes, handle.len);
    add_word(&message, 0);
    add_word(&message, 0);
    add_word(&message, 100);
    struct buf reply = rig_call(&message);
    uint32_t status = word_at(&reply, RIG_REPLY_HEADER);
    if (status == NFS3_OK)
        REQUIRE(holds(&reply, RIG_FILE_PATH) || holds(&reply, RIG_DEEP_PATH));
    else
        REQUIRE(status == NFS3ERR_STALE || status == NFS3ERR_BADHANDLE || status == NFS3ERR_ISDIR);
    buf_free(&reply);
    return 0;
}

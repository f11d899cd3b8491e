/* Calls to NFS, MOUNT and NLM: each is answered, or ends the connection. The input is their records, parted
 * by the word "NEXT". The word "FH_" and a digit stands for one of the rig's handles. */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/rig.h"

static void send_message(struct buf *message)
{
    struct buf reply = rig_call(message);
    buf_free(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct buf message = { 0 };

    rig_prepare();
    for (size_t at = 0; at < len; at += 4) {
        bool whole = len - at >= 4;
        if (whole && memcmp(data + at, "NEXT", 4) == 0) {
            send_message(&message);
        } else if (whole && memcmp(data + at, "FH_", 3) == 0) {
            const struct fs_handle *handle = &rig_handles[data[at + 3] % RIG_HANDLES];
            add_opaque(&message, handle->bytes, handle->len);
        } else {
            buf_add(&message, data + at, MIN(len - at, 4));
        }
    }
    send_message(&message);
    return 0;
}

/* A growing run of bytes. A zeroed buf is empty. After any add, data[len] is a NUL. */
#pragma once

#include "base/util.h"

struct buf {
    char *data;
    size_t len, size;
};

/* Room for `len` more bytes at the end; the caller fills some and adds their count to buf->len. */
NEVER_NULL char *buf_reserve(struct buf *buf, size_t len);

void buf_add(struct buf *buf, const void *bytes, size_t len);
void buf_add_text(struct buf *buf, const char *text);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);

/* Hand the contents to the caller as a string to free, and leave the buf empty. */
NEVER_NULL char *buf_take(struct buf *buf);
void buf_free(struct buf *buf);

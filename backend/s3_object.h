/* An object's attributes as S3 spells them: ETags, times, and the metadata that s3fs keeps. No I/O. */
#pragma once

#include "backend/backend.h"
#include "backend/http_text.h"

/* An ETag from a header or a listing without its quotes, for the caller to free. NULL if `text` is NULL
 * or of no use. */
char *s3_etag_parse(const char *text);

/* The same, but where there is none it makes one up from the size and the time. */
char *s3_etag_or_made_up(const char *text, uint64_t size, nanos mtime);
bool s3_etag_is_made_up(const char *etag);

/* Decimal digits alone. `text` may be NULL. */
bool s3_parse_size(const char *text, uint64_t *size);

/* An HTTP date, or 0. */
nanos s3_header_time(const struct http_headers *headers, const char *name);

/* Fill a zeroed `info` from the reply to a HEAD. False if that lacks the size. */
bool s3_object_read(const struct http_headers *reply, const char *key, bool with_posix,
                    struct object_info *info);
const char *s3_object_writer_tag(const struct http_headers *reply); /* never NULL */

/* Add the headers that describe a new object. `original` is NULL or, for a copy, the reply to a HEAD of
 * its source, whose type, class and metadata carry over unless `put` gives others. */
void s3_object_describe(struct http_headers *headers, const struct backend_put *put,
                        const struct http_headers *original);

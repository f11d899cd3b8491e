#include "backend/s3_object.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/units.h"

#define META "x-amz-meta-"
#define WRITER_TAG META "bucketnfs-writer"
#define MADE_UP "no-etag:"
#define SECONDS_MAX (INT64_MAX / SECOND - 1)

char *s3_etag_parse(const char *text)
{
    if (!text)
        return NULL;
    text += starts_with(text, "W/") ? 2 : 0;
    text += *text == '"';

    size_t len = strcspn(text, "\"");
    for (size_t i = 0; i < len; i++)
        if (iscntrl((unsigned char)text[i]))
            return NULL;
    return len && len <= ETAG_MAX ? xstrndup(text, len) : NULL;
}

char *s3_etag_or_made_up(const char *text, uint64_t size, nanos mtime)
{
    char *etag = s3_etag_parse(text);
    return etag ? etag : xasprintf(MADE_UP "%" PRIu64 ":%" PRId64, size, mtime / SECOND);
}

bool s3_etag_is_made_up(const char *etag)
{
    return starts_with(etag, MADE_UP);
}

static bool has_number(const char *text, int base, uint64_t most, uint64_t *number)
{
    return text && parse_number(text, base, most, number, NULL) == 0;
}

bool s3_parse_size(const char *text, uint64_t *size)
{
    return has_number(text, 10, INT64_MAX, size);
}

nanos s3_header_time(const struct http_headers *headers, const char *name)
{
    const char *text = http_headers_get(headers, name);
    time_t seconds = text ? curl_getdate(text, NULL) : 0;

    return seconds > 0 && seconds < FOREVER / SECOND ? seconds * SECOND : 0;
}

/* Seconds since 1970 with an optional fraction, which counts forward even from a negative number. */
static bool parse_epoch(const char *text, nanos *time)
{
    char *end;
    long long seconds = strtoll(text, &end, 10);

    if (end == text || seconds > SECONDS_MAX || seconds < -SECONDS_MAX || (*end && *end != '.'))
        return false;
    *time = seconds * SECOND;
    for (nanos unit = SECOND / 10; *end && isdigit((unsigned char)*++end); unit /= 10)
        *time += (*end - '0') * unit;
    return true;
}

static uint32_t read_id(const struct http_headers *reply, const char *name)
{
    uint64_t id;
    return has_number(http_headers_get(reply, name), 10, UINT32_MAX, &id) ? (uint32_t)id : 0;
}

/* s3fs writes the mode in decimal, and rclone in octal with a leading 0. */
static void read_posix(const struct http_headers *reply, struct object_info *info)
{
    const char *mtime = http_headers_get(reply, META "mtime");
    const char *mode_text = http_headers_get(reply, META "mode");
    uint64_t mode;

    if (!mode_text || !has_number(mode_text, *mode_text == '0' ? 8 : 10, UINT32_MAX, &mode))
        return;
    if (S_ISLNK(mode) && info->kind == OBJECT_FILE)
        info->kind = OBJECT_SYMLINK;
    info->posix = (struct object_posix){ .present = true,
                                         .mode = mode & ALLPERMS,
                                         .uid = read_id(reply, META "uid"),
                                         .gid = read_id(reply, META "gid") };
    if (!mtime ||
        (!parse_epoch(mtime, &info->posix.mtime) && parse_timestamp(mtime, &info->posix.mtime, NULL) < 0))
        info->posix.mtime = info->mtime;
}

bool s3_object_read(const struct http_headers *reply, const char *key, bool with_posix,
                    struct object_info *info)
{
    /* GCS gives the size of a gzipped object as it would serve it, and the stored size beside that. */
    if (!s3_parse_size(http_headers_get(reply, "x-goog-stored-content-length"), &info->size) &&
        !s3_parse_size(http_headers_get(reply, "content-length"), &info->size))
        return false;
    info->kind = !*key || ends_with(key, "/") ? OBJECT_DIR : OBJECT_FILE;
    info->mtime = s3_header_time(reply, "last-modified");
    info->etag = s3_etag_or_made_up(http_headers_get(reply, "etag"), info->size, info->mtime);
    if (with_posix)
        read_posix(reply, info);
    return true;
}

const char *s3_object_writer_tag(const struct http_headers *reply)
{
    const char *tag = http_headers_get(reply, WRITER_TAG);
    return tag ? tag : "";
}

static void describe_posix(struct http_headers *headers, enum object_kind kind,
                           const struct object_posix *posix)
{
    static const mode_t types[] = {
        [OBJECT_FILE] = S_IFREG, [OBJECT_DIR] = S_IFDIR, [OBJECT_SYMLINK] = S_IFLNK
    };

    http_headers_printf(headers, META "mode", "%u", types[kind] | (posix->mode & ALLPERMS));
    http_headers_printf(headers, META "uid", "%u", posix->uid);
    http_headers_printf(headers, META "gid", "%u", posix->gid);
}

static void describe_mtime(struct http_headers *headers, nanos mtime)
{
    nanos fraction = (mtime % SECOND + SECOND) % SECOND;
    int64_t seconds = (mtime - fraction) / SECOND;

    if (fraction)
        http_headers_printf(headers, META "mtime", "%" PRId64 ".%09" PRId64, seconds, fraction);
    else
        http_headers_printf(headers, META "mtime", "%" PRId64, seconds);
}

static bool carries_over(const char *name)
{
    static const char *const names[] = { "content-type",        "content-encoding", "content-language",
                                         "content-disposition", "cache-control",    "expires",
                                         "x-amz-storage-class" };

    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return strncasecmp(name, META, strlen(META)) == 0 && strcasecmp(name, WRITER_TAG) != 0;
}

void s3_object_describe(struct http_headers *headers, const struct backend_put *put,
                        const struct http_headers *original)
{
    if (put->writer_tag)
        http_headers_add(headers, WRITER_TAG, put->writer_tag);
    if (put->posix.present || put->posix.mtime)
        describe_mtime(headers, put->posix.mtime);
    if (put->posix.present)
        describe_posix(headers, put->kind, &put->posix);
    else if (put->kind == OBJECT_SYMLINK && !original)
        http_headers_printf(headers, META "mode", "%u", S_IFLNK | ACCESSPERMS);

    for (struct http_field field = { 0 }; original && http_headers_next(original, &field);)
        if (carries_over(field.name) && !http_headers_get(headers, field.name))
            http_headers_add(headers, field.name, field.value);
    if (!http_headers_get(headers, "content-type"))
        http_headers_add(headers, "content-type",
                         put->kind == OBJECT_DIR ? "application/x-directory" : "application/octet-stream");
}

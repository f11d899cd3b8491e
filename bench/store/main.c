/* A simulated S3 store with a cloud's timing, on loopback.
 *
 * Beside S3 it answers, at once and in JSON:
 *   GET /-/counters                       requests and bytes so far
 *   GET /-/timing?milliseconds=N&rate=N   set the time to the first byte, and a connection's bytes a second
 *   GET /-/verify?set=SET                 how many files of a data set are there, with every byte right */
#include <inttypes.h>
#include <string.h>

#include "bench/common/tool.h"
#include "bench/store/s3.h"

#define CLOUD_FIRST_BYTE (30 * MILLISECOND)
#define CLOUD_BYTES_PER_SECOND 90000000
#define MAX_KEY 1024

struct tally tally;

void s3_error(struct request *request, int status, const char *code)
{
    struct buf body = { 0 };

    tally.errors += status != 404;
    buf_printf(&body, XML_START "<Error><Code>%s</Code><Message>%s</Message></Error>", code, code);
    http_reply(request, status, &body);
}

bool plain_key(const char *key)
{
    for (const char *at = key; *at; at++)
        if (*at <= ' ' || *at > '~' || strchr("<>&%+", *at))
            return false;
    return strlen(key) <= MAX_KEY;
}

static bool stored_right(const struct dataset *set, uint64_t file)
{
    char key[DATASET_KEY_SIZE];
    struct found found;

    dataset_key(set, file, key);
    if (!bucket_find(key, &found) || found.object.content.size != set->size)
        return false;
    for (uint64_t at = 0; at < set->size;) {
        struct extent run = content_run(&found.object.content, at, MIN(set->size - at, PATTERN_RUN));
        if (memcmp(run.bytes, dataset_bytes(set, file, at), run.len) != 0)
            return false;
        at += run.len;
    }
    return true;
}

static uint64_t count_right(struct dataset set)
{
    uint64_t right = 0;

    for (uint64_t file = 0; file < set.files; file++)
        right += stored_right(&set, file);
    return right;
}

static const char *required(const struct request *request, const char *name)
{
    const char *value = http_query(request, name);

    if (!value)
        die("%s needs the parameter %s", request->path, name);
    return value;
}

#define AS_JSON(name) buf_printf(&body, "%s\"" #name "\": %" PRIu64, body.len > 1 ? ", " : "", tally.name);

static void control(struct request *request, const char *command)
{
    struct buf body = { 0 };

    buf_add_text(&body, "{");
    if (strcmp(command, "timing") == 0) {
        timing.first_byte = (nanos)parse_number(required(request, "milliseconds")) * MILLISECOND;
        timing.bytes_per_second = parse_number(required(request, "rate"));
    } else if (strcmp(command, "verify") == 0) {
        buf_printf(&body, "\"right\": %" PRIu64, count_right(dataset_parse(required(request, "set"))));
    } else {
        STORE_COUNTERS(AS_JSON)
    }
    buf_add_text(&body, "}\n");
    request->due = 0;
    http_reply(request, 200, &body);
}

static void reply_empty(struct request *request, const char *element)
{
    struct buf body = { 0 };

    buf_printf(&body, XML_START "<%s" XML_NAMESPACE "></%s>", element, element);
    http_reply(request, 200, &body);
}

static void handle_bucket(struct request *request)
{
    if (strcmp(request->method, "HEAD") == 0) {
        buf_add_text(&request->reply_headers, "x-amz-bucket-region: us-east-1\r\n");
        http_begin(request, 200, 0);
    } else if (strcmp(request->method, "GET") != 0 || http_query(request, "versions")) {
        s3_error(request, 501, "NotImplemented");
    } else if (http_query(request, "location")) {
        reply_empty(request, "LocationConstraint");
    } else if (http_query(request, "versioning")) {
        reply_empty(request, "VersioningConfiguration");
    } else if (http_query(request, "uploads")) {
        reply_empty(request, "ListMultipartUploadsResult");
    } else {
        s3_list(request);
    }
}

static void handle_object(struct request *request, const char *key)
{
    if (strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0)
        s3_get(request, key);
    else if (!plain_key(key))
        s3_error(request, 400, "InvalidArgument");
    else if (strcmp(request->method, "PUT") == 0)
        s3_put(request, key);
    else if (strcmp(request->method, "POST") == 0)
        s3_post(request, key);
    else if (strcmp(request->method, "DELETE") == 0)
        s3_delete(request, key);
    else
        s3_error(request, 405, "MethodNotAllowed");
}

static void count_request(const char *method, bool has_key)
{
    if (strcmp(method, "HEAD") == 0)
        tally.heads++;
    else if (strcmp(method, "GET") != 0)
        tally.writes++;
    else if (has_key)
        tally.gets++;
    else
        tally.lists++;
}

static void handle(struct request *request)
{
    const char *slash = *request->path ? strchr(request->path + 1, '/') : NULL;
    const char *key = slash ? slash + 1 : "";

    if (starts_with(request->path, "/-/")) {
        control(request, key);
        return;
    }
    count_request(request->method, *key);
    if (*key)
        handle_object(request, key);
    else
        handle_bucket(request);
}

static void serve(int fd)
{
    http_serve(fd, handle);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        die("usage: sim-store PORT [NAME:FILES:PER_FOLDER:SIZE]...");
    for (int i = 2; i < argc; i++)
        bucket_add_set(dataset_parse(argv[i]));
    timing.first_byte = CLOUD_FIRST_BYTE;
    timing.bytes_per_second = CLOUD_BYTES_PER_SECOND;
    reads_init();
    serve_loopback((uint16_t)parse_number(argv[1]), serve);
}

/* A put goes one of three ways:
 *
 *   a small upload   SEND
 *   a small copy     FIND_BASE, COPY
 *   the rest         [FIND_BASE], LOOK, BEGIN, PARTS, [CHECK_BASE], COMPLETE
 *
 * A copy that the store refuses whole goes the third way. CONFIRM asks what was stored when the reply did not
 * say, and after BEGIN any failure leads through ABORT. Each step's callback picks the next step. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "backend/s3_body.h"
#include "backend/s3_guard.h"
#include "backend/s3_object.h"
#include "backend/s3_parts.h"
#include "backend/xml.h"

/* Stores take up to 5 GB in one copy, but parts are copied side by side. */
#define SINGLE_COPY_MAX (512 * MIB)
#define SINGLE_COPY_LIMIT (4 * GIB)
#define ABORT_PATIENCE (5 * SECOND)
#define CANCEL_GRACE SECOND
#define GRACE_CHECK (50 * MILLISECOND)

enum put_step {
    PUT_SEND,
    PUT_FIND_BASE,
    PUT_COPY,
    PUT_EXPLAIN_COPY,
    PUT_LOOK,
    PUT_BEGIN,
    PUT_PARTS,
    PUT_CHECK_BASE,
    PUT_COMPLETE,
    PUT_CONFIRM,
    PUT_ABORT,
    PUT_DONE,
};

struct put_op {
    struct s3 *s3;
    struct backend_put *put;
    struct s3_outcome outcome;
    struct s3_guard guard; /* for the write that makes the object */
    struct s3_call call;   /* for the other steps */
    struct s3_body body;
    struct s3_parts parts;
    struct http_headers original; /* of a copy's base */
    struct buf manifest;
    char *upload_id; /* while there is an upload to abort */
    bool in_doubt;   /* Complete found no upload, which an attempt whose reply was lost may have completed */

    /* BEGIN and ABORT outlast a cancellation for a moment, or they would leave an upload behind. */
    struct timer grace_timer;
    nanos grace_ends;
    atomic_bool grace_over;
};

static void put_run(struct put_op *op, enum put_step step);

static struct put_op *op_of_call(struct s3_call *call)
{
    return container_of(call, struct put_op, call);
}

static void fail(struct put_op *op, const struct s3_outcome *outcome)
{
    op->outcome = *outcome;
    if (outcome->err == -ENOENT)
        s3_fail(&op->outcome, -EEXIST, "the object that was to be replaced is gone");
    put_run(op, op->upload_id ? PUT_ABORT : PUT_DONE);
}

static void init_call(struct put_op *op, struct s3_call *call, const char *method)
{
    s3_call_init(call, op->s3, s3_terms_of(&op->put->request), S3_CALL_WRITE, method, op->put->key);
}

static void send_head(struct put_op *op, const char *key, void (*done)(struct s3_call *call))
{
    s3_call_init(&op->call, op->s3, s3_terms_of(&op->put->request), S3_CALL_HEAD, "HEAD", key);
    s3_call_send(&op->call, done);
}

static void describe(struct put_op *op, struct s3_call *call)
{
    s3_object_describe(&call->headers, op->put, op->original.fields.len ? &op->original : NULL);
}

/* The write that makes the object has ended. */
static void conclude(struct put_op *op)
{
    struct s3_call *write = &op->guard.write;

    if (write->outcome.err) {
        fail(op, &write->outcome);
        return;
    }
    free(op->upload_id);
    op->upload_id = NULL;

    char *in_body = xml_find(&write->http.reply, "ETag");
    op->put->stored.etag =
        s3_etag_parse(in_body ? in_body : http_headers_get(&write->http.reply_headers, "etag"));
    free(in_body);
    put_run(op, op->put->stored.etag ? PUT_DONE : PUT_CONFIRM);
}

static bool is_ours(const struct put_op *op, const struct http_headers *reply,
                    const struct object_info *found)
{
    const struct backend_put *put = op->put;

    return found->size == put->size &&
           strcmp(s3_object_writer_tag(reply), put->writer_tag ? put->writer_tag : "") == 0 &&
           !(op->in_doubt && put->replaces && strcmp(found->etag, put->replaces) == 0);
}

static void on_confirmed(struct s3_call *call)
{
    struct put_op *op = op_of_call(call);
    struct object_info *stored = &op->put->stored;

    if (!call->outcome.err && s3_object_read(&call->http.reply_headers, call->key, false, stored) &&
        is_ours(op, &call->http.reply_headers, stored)) {
        put_run(op, PUT_DONE);
        return;
    }
    object_info_free(stored);
    if (!op->in_doubt && !call->outcome.err)
        s3_fail(&call->outcome, -EEXIST, "another writer replaced the object at once");
    else if (op->in_doubt && s3_guard_judge(call, op->put->replaces) == 0)
        s3_fail(&call->outcome, -EAGAIN, "the upload was aborted in the store");
    fail(op, &call->outcome);
}

static void on_body_closed(struct s3_body *body)
{
    conclude(container_of(body, struct put_op, body));
}

static void on_sent(struct s3_guard *guard)
{
    s3_body_close(&container_of(guard, struct put_op, guard)->body, on_body_closed);
}

static void on_body_opened(struct s3_body *body)
{
    struct put_op *op = container_of(body, struct put_op, body);

    if (body->outcome.err)
        s3_body_close(body, on_body_closed);
    else
        s3_guard_send(&op->guard, S3_WRITE_PUT, op->put->replaces, on_sent);
}

static void send_whole(struct put_op *op)
{
    init_call(op, &op->guard.write, "PUT");
    describe(op, &op->guard.write);
    s3_body_open(&op->body, &op->guard.write, op->put, 0, op->put->size, on_body_opened);
}

/* After a HEAD of the base: false if the put has failed over it. A copy onto itself has no base apart from
 * the object that it replaces. */
static bool base_is_there(struct put_op *op)
{
    struct s3_outcome *outcome = &op->call.outcome;

    if (s3_guard_judge(&op->call, op->put->base_etag) == 0)
        return true;
    if (s3_copy_lost_race(&op->call) && strcmp(op->put->key, op->put->base_key) != 0)
        s3_fail(outcome, op->put->read ? -EAGAIN : -ESTALE, "the object to copy from is gone or replaced");
    fail(op, outcome);
    return false;
}

static void on_base_found(struct s3_call *call)
{
    struct put_op *op = op_of_call(call);

    if (op->put->read) {
        op->parts.may_copy = s3_guard_judge(call, op->put->base_etag) == 0;
        put_run(op, PUT_LOOK);
    } else if (base_is_there(op)) {
        op->original = call->http.reply_headers;
        call->http.reply_headers = (struct http_headers){ 0 };
        op->parts.may_copy = !op->s3->lacks_part_copy;
        put_run(op, op->put->size <= (op->parts.may_copy ? SINGLE_COPY_MAX : SINGLE_COPY_LIMIT) ? PUT_COPY
                                                                                                : PUT_LOOK);
    }
}

static void on_copied(struct s3_guard *guard)
{
    struct put_op *op = container_of(guard, struct put_op, guard);
    struct s3_call *write = &guard->write;

    if (s3_call_unsupported(write) || strcmp(write->fault.code, "EntityTooLarge") == 0)
        put_run(op, op->put->size > S3_PART_MIN ? PUT_LOOK : PUT_SEND);
    else if (write->http.status && s3_copy_lost_race(write))
        put_run(op, PUT_EXPLAIN_COPY);
    else
        conclude(op);
}

static void copy_whole(struct put_op *op)
{
    struct s3_call *write = &op->guard.write;

    init_call(op, write, "PUT");
    describe(op, write);
    s3_copy_from_base(write, op->put, op->put->size);
    http_headers_add(&write->headers, "x-amz-metadata-directive", "REPLACE");
    s3_guard_send(&op->guard, S3_WRITE_COPY, op->put->replaces, on_copied);
}

/* The store does not say which of a copy's two conditions failed. */
static void on_copy_explained(struct s3_call *call)
{
    struct put_op *op = op_of_call(call);

    if (base_is_there(op))
        conclude(op);
}

/* Complete checks the condition. This only saves sending parts in vain. */
static void on_looked(struct s3_call *call)
{
    if (s3_guard_judge(call, op_of_call(call)->put->replaces))
        fail(op_of_call(call), &call->outcome);
    else
        put_run(op_of_call(call), PUT_BEGIN);
}

struct announcement {
    struct task task;
    struct backend_put *put;
    char *upload_id;
};

static void announce(struct task *task)
{
    struct announcement *announcement = container_of(task, struct announcement, task);

    announcement->put->upload_began(announcement->put, announcement->upload_id);
    free(announcement->upload_id);
    free(announcement);
}

static void on_begun(struct s3_call *call)
{
    struct put_op *op = op_of_call(call);
    char *id = call->outcome.err ? NULL : xml_find(&call->http.reply, "UploadId");

    if (!id || !*id) {
        if (!call->outcome.err)
            s3_fail(&call->outcome, -EIO, "the store gave no id for a multipart upload");
        free(id);
        fail(op, &call->outcome);
        return;
    }
    op->upload_id = id;
    if (op->put->upload_began) {
        struct announcement *announcement = xmalloc(sizeof *announcement);
        *announcement = (struct announcement){ .put = op->put, .upload_id = xstrdup(id) };
        loop_post(op->put->request.loop, &announcement->task, announce);
    }
    put_run(op, PUT_PARTS);
}

static void check_grace(struct timer *timer)
{
    struct put_op *op = container_of(timer, struct put_op, grace_timer);
    nanos now = clock_now();

    if (op->put->request.cancelled)
        op->grace_ends = MIN(op->grace_ends, now + CANCEL_GRACE);
    op->grace_over = now > op->grace_ends;
    timer_start(timer, GRACE_CHECK, check_grace);
}

static void begin(struct put_op *op)
{
    op->grace_ends = FOREVER;
    check_grace(&op->grace_timer);
    init_call(op, &op->call, "POST");
    op->call.terms.cancelled = &op->grace_over;
    describe(op, &op->call);
    url_add_parameter(&op->call.query, "uploads", "");
    op->call.accept = s3_call_accept_xml;
    s3_call_send(&op->call, on_begun);
}

/* A store that ignores the condition on a copy's source may have mixed two versions. Where the base is the
 * object to be replaced, the guard of Complete notices. */
static void on_parts_sent(struct s3_parts *parts)
{
    struct put_op *op = container_of(parts, struct put_op, parts);

    if (parts->outcome.err)
        fail(op, &parts->outcome);
    else if (parts->copied && !op->s3->is_aws && strcmp(op->put->key, op->put->base_key) != 0)
        put_run(op, PUT_CHECK_BASE);
    else
        put_run(op, PUT_COMPLETE);
}

static void send_parts(struct put_op *op)
{
    op->parts.s3 = op->s3;
    op->parts.put = op->put;
    op->parts.upload_id = op->upload_id;
    op->parts.done = on_parts_sent;
    s3_parts_send(&op->parts);
}

static void on_base_checked(struct s3_call *call)
{
    if (base_is_there(op_of_call(call)))
        put_run(op_of_call(call), PUT_COMPLETE);
}

static void prepare_complete(struct s3_call *call)
{
    struct put_op *op = container_of(call, struct put_op, guard.write);

    call->http.body = op->manifest.data;
    call->http.body_len = op->manifest.len;
}

static void on_completed(struct s3_guard *guard)
{
    struct put_op *op = container_of(guard, struct put_op, guard);

    op->in_doubt = strcmp(guard->write.fault.code, "NoSuchUpload") == 0;
    if (op->in_doubt)
        put_run(op, PUT_CONFIRM);
    else
        conclude(op);
}

static void complete(struct put_op *op)
{
    struct s3_call *write = &op->guard.write;

    s3_parts_manifest(&op->parts, &op->manifest);
    init_call(op, write, "POST");
    url_add_parameter(&write->query, "uploadId", op->upload_id);
    http_headers_add(&write->headers, "content-type", "application/xml");
    write->stall = 10 * SECOND + op->parts.count * (50 * MILLISECOND);
    write->prepare = prepare_complete;
    write->accept = s3_call_accept_xml;
    s3_guard_send(&op->guard, S3_WRITE_COMPLETE, op->put->replaces, on_completed);
}

static void on_aborted(struct s3_call *call)
{
    put_run(op_of_call(call), PUT_DONE);
}

static void abort_upload(struct put_op *op)
{
    op->grace_ends = MIN(op->grace_ends, clock_now() + ABORT_PATIENCE);
    init_call(op, &op->call, "DELETE");
    op->call.terms = (struct s3_terms){ ABORT_PATIENCE, &op->grace_over };
    url_add_parameter(&op->call.query, "uploadId", op->upload_id);
    s3_call_send(&op->call, on_aborted);
}

static void finish(struct put_op *op)
{
    if (!op->outcome.err) {
        op->put->stored.kind = op->put->kind;
        op->put->stored.size = op->put->size;
    }
    timer_stop(&op->grace_timer);
    s3_guard_clear(&op->guard);
    s3_call_clear(&op->call);
    s3_parts_free(&op->parts);
    http_headers_free(&op->original);
    buf_free(&op->manifest);
    free(op->upload_id);
    s3_finish(&op->put->request, &op->outcome);
    free(op);
}

static void put_run(struct put_op *op, enum put_step step)
{
    switch (step) {
    case PUT_SEND:
        send_whole(op);
        break;
    case PUT_FIND_BASE:
        send_head(op, op->put->base_key, on_base_found);
        break;
    case PUT_COPY:
        copy_whole(op);
        break;
    case PUT_EXPLAIN_COPY:
        send_head(op, op->put->base_key, on_copy_explained);
        break;
    case PUT_LOOK:
        send_head(op, op->put->key, on_looked);
        break;
    case PUT_BEGIN:
        begin(op);
        break;
    case PUT_PARTS:
        send_parts(op);
        break;
    case PUT_CHECK_BASE:
        send_head(op, op->put->base_key, on_base_checked);
        break;
    case PUT_COMPLETE:
        complete(op);
        break;
    case PUT_CONFIRM:
        send_head(op, op->put->key, on_confirmed);
        break;
    case PUT_ABORT:
        abort_upload(op);
        break;
    case PUT_DONE:
        finish(op);
        break;
    }
}

static enum put_step first_step(struct put_op *op)
{
    const struct backend_put *put = op->put;

    if (op->s3->as_of || put->size > S3_OBJECT_MAX) {
        s3_fail(&op->outcome, -EIO,
                op->s3->as_of ? "a snapshot cannot be written" : "no object can be this large");
        return PUT_DONE;
    }
    if (!put->read && put->base_key)
        return PUT_FIND_BASE;
    if (put->size <= S3_PART_MIN)
        return PUT_SEND;
    return !op->s3->lacks_part_copy && s3_parts_can_copy(put) ? PUT_FIND_BASE : PUT_LOOK;
}

static void start(struct task *task)
{
    struct put_op *op = xcalloc(1, sizeof *op);

    op->put = container_of(task, struct backend_put, request.task);
    op->s3 = op->put->request.state;
    op->put->stored = (struct object_info){ 0 };
    put_run(op, first_step(op));
}

void s3_put(struct backend *backend, struct backend_put *put)
{
    s3_submit(backend, &put->request, start);
}

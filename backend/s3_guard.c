#include "backend/s3_guard.h"

#include <errno.h>
#include <string.h>

#include "backend/s3_object.h"

static void proceed(struct s3_guard *guard, bool with_condition);

int s3_guard_judge(struct s3_call *head, const char *etag)
{
    struct s3_outcome *outcome = &head->outcome;
    struct object_info info = { 0 };

    if (outcome->err == -ENOENT && !etag)
        outcome->err = 0;
    else if (!outcome->err && !etag)
        s3_fail(outcome, -EEXIST, "the key already has an object");
    else if (!outcome->err && (!s3_object_read(&head->http.reply_headers, head->key, false, &info) ||
                               strcmp(info.etag, etag) != 0))
        s3_fail(outcome, -EEXIST, "the object was replaced");
    object_info_free(&info);
    return outcome->err;
}

static void on_plain_write(struct s3_call *write)
{
    struct s3_guard *guard = container_of(write, struct s3_guard, write);

    if (!write->outcome.err)
        write->s3->refuses_conditions[guard->kind] = true;
    guard->done(guard);
}

static void on_conditional_write(struct s3_call *write)
{
    struct s3_guard *guard = container_of(write, struct s3_guard, write);

    if (s3_call_unsupported(write))
        proceed(guard, false);
    else
        guard->done(guard);
}

static void send_write(struct s3_guard *guard)
{
    struct s3_call *write = &guard->write;
    s3_call_send(write, write->if_match || write->if_absent ? on_conditional_write : on_plain_write);
}

static void on_head(struct s3_call *head)
{
    struct s3_guard *guard = container_of(head, struct s3_guard, head);

    guard->looked = true;
    if (s3_guard_judge(head, guard->etag) == 0) {
        send_write(guard);
        return;
    }
    guard->write.outcome = head->outcome;
    guard->write.fault = (struct s3_fault){ 0 };
    http_request_clear(&guard->write.http);
    guard->done(guard);
}

static void proceed(struct s3_guard *guard, bool with_condition)
{
    struct s3_call *write = &guard->write;

    write->if_match = with_condition ? guard->etag : NULL;
    write->if_absent = with_condition && !guard->etag;
    if (guard->looked || (with_condition && write->s3->is_aws)) {
        send_write(guard);
        return;
    }
    s3_call_init(&guard->head, write->s3, write->terms, S3_CALL_HEAD, "HEAD", write->key);
    s3_call_send(&guard->head, on_head);
}

void s3_guard_send(struct s3_guard *guard, enum s3_write_kind kind, const char *etag,
                   void (*done)(struct s3_guard *guard))
{
    guard->kind = kind;
    guard->etag = etag;
    guard->looked = false;
    guard->done = done;
    proceed(guard, !guard->write.s3->refuses_conditions[kind]);
}

void s3_guard_clear(struct s3_guard *guard)
{
    s3_call_clear(&guard->write);
    s3_call_clear(&guard->head);
}

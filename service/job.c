/* Leading a job: it is started on each member, and each is then asked how far it is. A member drops a job
 * that nobody asks about, so there is no more to ending one. steward.c is the other side. */
#include "service/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "fs/pooling.h"
#include "service/internal.h"
#include "service/steward.h"

#define FIRST_PAUSE (5 * MILLISECOND)
#define PAUSE_A_MEMBER MILLISECOND

struct service_job {
    struct service *service;
    enum fs_job_kind kind;
    struct fs_job *own;
    uint64_t id;

    struct member_address *members;
    struct fs_progress *parts; /* of each member, without the failures */
    size_t member_count;
    nanos pause, ask_at;
    char *failures[2 * FS_JOB_FAILURES_MAX]; /* the members', and then a view of our own */
    size_t failure_count;
};

static void take_report(struct service_job *job, size_t member, const struct member_call *call)
{
    struct fs_progress *part = &job->parts[member];
    const json_t *failures = json_object_get(call->answer, "failures");

    if (call->err) {
        part->finished = part->all_found = true;
        part->err = error_set(&part->error, -EHOSTUNREACH,
                              "%.400s; run this again when it is back or has left", call->reason.text);
        return;
    }
    progress_from_json(call->answer, part);
    for (size_t i = 0; i < json_array_size(failures) && job->failure_count < FS_JOB_FAILURES_MAX; i++)
        if (json_is_string(json_array_get(failures, i)))
            job->failures[job->failure_count++] =
                xasprintf("%s (on member %s)", json_string_value(json_array_get(failures, i)), call->to.text);
}

/* Consumes the question. */
static void ask_members(struct service_job *job, json_t *question)
{
    struct inquiry *inquiries = xcalloc(job->member_count, sizeof *inquiries);

    for (size_t i = 0; i < job->member_count; i++) {
        inquiries[i].call.to = job->members[i];
        inquiries[i].question = job->parts[i].finished ? NULL : json_incref(question);
    }
    cluster_inquire(job->service->cluster, "job", inquiries, job->member_count);
    for (size_t i = 0; i < job->member_count; i++) {
        if (!job->parts[i].finished)
            take_report(job, i, &inquiries[i].call);
        member_call_clear(&inquiries[i].call);
    }
    free(inquiries);
    json_decref(question);

    nanos longest = MIN(40 * FIRST_PAUSE + (nanos)job->member_count * PAUSE_A_MEMBER, SECOND);
    job->pause = MIN(2 * job->pause + FIRST_PAUSE, longest);
    job->ask_at = clock_now() + job->pause;
}

struct service_job *service_job_start(struct service *service, uint64_t export_id, enum fs_job_kind kind,
                                      const char *const *paths, size_t path_count)
{
    struct service_job *job = xcalloc(1, sizeof *job);
    struct source_token token;

    if (service->steward && kind == FS_JOB_UNPIN)
        steward_note_unpin(service->steward);
    job->service = service;
    job->kind = kind;
    job->id = random_u64();
    job->own = fs_job_start(service->fs, export_id, kind, paths, path_count);
    if (service->cluster && shared_job_name(kind) && fs_export_token(service->fs, export_id, &token))
        job->member_count = cluster_teammates(service->cluster, &token, &job->members);
    if (job->member_count) {
        job->parts = xcalloc(job->member_count, sizeof *job->parts);
        ask_members(job, json_pack("{sIssssso}", "job", (json_int_t)job->id, "kind", shared_job_name(kind),
                                   "source", token.text, "path", json_text(paths[0])));
    }
    return job;
}

static bool members_finished(const struct service_job *job)
{
    for (size_t i = 0; i < job->member_count; i++)
        if (!job->parts[i].finished)
            return false;
    return true;
}

/* Every member goes through all the files, and has its own share of their bytes. */
static void add_counts(struct fs_progress *sum, const struct fs_progress *part, enum fs_job_kind kind)
{
    sum->finished &= part->finished;
    sum->files_done = kind == FS_JOB_EVICT ? MAX(sum->files_done, part->files_done)
                                           : MIN(sum->files_done, part->files_done);
    sum->bytes_done += part->bytes_done;
    sum->bytes_found = MAX(sum->bytes_found, sum->bytes_done);
    sum->files_failed += part->files_failed;
}

static void add_errors(const struct service_job *job, struct fs_progress *sum)
{
    bool unpinned = job->kind == FS_JOB_UNPIN && !sum->err;
    size_t others = 0;

    for (size_t i = 0; i < job->member_count; i++)
        unpinned |= job->kind == FS_JOB_UNPIN && !job->parts[i].err;
    if (unpinned && sum->err == -ENOENT)
        sum->err = 0;
    for (size_t i = 0; i < job->member_count; i++) {
        const struct fs_progress *part = &job->parts[i];
        bool as_here = part->err == -ENOENT && (job->kind == FS_JOB_UNPIN || sum->err == -ENOENT);
        if (!part->err || as_here)
            continue;
        if (sum->err && !(job->kind == FS_JOB_UNPIN && sum->err == -ENOENT))
            others++;
        else
            sum->err =
                error_set(&sum->error, part->err, "member %s: %s", job->members[i].text, part->error.text);
    }
    if (others) {
        struct error first = sum->error;
        error_set(&sum->error, 0, "%.560s (and it failed on %zu more of the members)", first.text, others);
    }
}

void service_job_wait(struct service_job *job, nanos timeout, struct fs_progress *progress)
{
    if (!members_finished(job)) {
        nanos left = job->ask_at - clock_now(), pause = MIN(MAX(left, 0), timeout);
        nanosleep(&(struct timespec){ pause / SECOND, pause % SECOND }, NULL);
        if (left <= timeout)
            ask_members(job, json_pack("{sI}", "job", (json_int_t)job->id));
        timeout = 0;
    }
    fs_job_wait(job->own, timeout, progress);
    for (size_t i = 0; i < job->member_count; i++)
        add_counts(progress, &job->parts[i], job->kind);
    if (!job->member_count || !progress->finished)
        return;
    add_errors(job, progress);
    memcpy(job->failures + job->failure_count, progress->failures, progress->failure_count * sizeof(char *));
    progress->failures = job->failures;
    progress->failure_count += job->failure_count;
}

void service_job_end(struct service_job **ending)
{
    struct service_job *job = *ending;

    fs_job_end(&job->own);
    for (size_t i = 0; i < job->failure_count; i++)
        free(job->failures[i]);
    free(job->members);
    free(job->parts);
    free(job);
    *ending = NULL;
}

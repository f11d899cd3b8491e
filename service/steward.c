/* Two questions are answered here, on a worker, since jobs may not be handled on a loop:
 *   job   { job, source, kind, path }: start it, unless it runs already, and say how far it is
 *   pins  { source }: the paths that are pinned here
 * A thread drops the jobs whose leader has gone, and keeps the pins in step with the members. */
#include "service/steward.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/pool.h"
#include "fs/pooling.h"
#include "service/internal.h"

enum { DUTIES_MAX = 4096, MEMBERS_ASKED_FOR_PINS = 3 };
#define ROUND_INTERVAL (250 * MILLISECOND)
#define LEADER_PATIENCE (15 * SECOND) /* longer than a leader waits for another member */
#define OWNERS_SETTLE (2 * SECOND)
#define UNPIN_SETTLES (10 * SECOND)

static const char *const job_names[] = {
    [FS_JOB_PRELOAD_METADATA] = "preload-metadata",
    [FS_JOB_PRELOAD] = "preload",
    [FS_JOB_PIN] = "pin",
    [FS_JOB_UNPIN] = "unpin",
    [FS_JOB_EVICT] = "evict",
    [FS_JOB_REFRESH] = "refresh",
};

/* One job, on each export that needs it. */
struct duty {
    struct link link;
    uint64_t id; /* 0 for a pin that was taken over from other members */
    nanos asked_at;
    size_t count;
    struct fs_job *jobs[];
};

struct steward {
    struct service *service;
    struct pool *worker;
    pthread_t thread;
    bool started;

    pthread_mutex_t lock; /* what follows */
    pthread_cond_t wake;
    bool stopping;
    struct list duties;
    nanos unpinned_at;
};

struct errand {
    struct job job;
    struct steward *steward;
    struct member_request *request;
};

const char *shared_job_name(enum fs_job_kind kind)
{
    return kind < ARRAY_LEN(job_names) ? job_names[kind] : NULL;
}

static json_t *progress_json(const struct fs_progress *progress)
{
    json_t *failures = json_array();

    for (size_t i = 0; progress->finished && i < progress->failure_count; i++)
        json_array_append_new(failures, json_text(progress->failures[i]));
    return json_pack("{sbsIsIsIsbsbsoso}", "finished", progress->finished, "files_done",
                     (json_int_t)progress->files_done, "bytes_done", (json_int_t)progress->bytes_done,
                     "files_failed", (json_int_t)progress->files_failed, "failed", progress->err != 0,
                     "missing", progress->err == -ENOENT, "reason", json_text(progress->error.text),
                     "failures", failures);
}

void progress_from_json(const json_t *answer, struct fs_progress *progress)
{
    const char *reason = json_string_at(answer, "reason");

    *progress = (struct fs_progress){
        .finished = json_bool_at(answer, "finished"),
        .files_done = (uint64_t)json_int_at(answer, "files_done"),
        .bytes_done = (uint64_t)json_int_at(answer, "bytes_done"),
        .files_failed = (uint64_t)json_int_at(answer, "files_failed"),
    };
    if (json_bool_at(answer, "failed"))
        progress->err = error_set(&progress->error, json_bool_at(answer, "missing") ? -ENOENT : -EIO, "%s",
                                  reason ? reason : "it failed");
}

static struct duty *duty_start(struct steward *steward, uint64_t id, enum fs_job_kind kind, const char *path,
                               const uint64_t *exports, size_t count)
{
    struct duty *duty = xcalloc(1, sizeof *duty + count * sizeof(struct fs_job *));

    duty->id = id;
    for (; duty->count < count; duty->count++)
        duty->jobs[duty->count] = fs_job_start(steward->service->fs, exports[duty->count], kind, &path, 1);
    list_append(&steward->duties, &duty->link);
    return duty;
}

static void duty_end(struct steward *steward, struct duty *duty)
{
    for (size_t i = 0; i < duty->count; i++)
        fs_job_end(&duty->jobs[i]);
    list_remove(&steward->duties, &duty->link);
    free(duty);
}

/* That of a job that still runs; or else that of one which found the path, if any did. */
static struct fs_progress duty_progress(const struct duty *duty)
{
    struct fs_progress progress = { .finished = true, .err = -ENOENT }, next;

    for (size_t i = 0; i < duty->count && progress.finished; i++) {
        fs_job_wait(duty->jobs[i], 0, &next);
        if (!next.finished || progress.err == -ENOENT)
            progress = next;
    }
    return progress;
}

static void note_unpin(struct steward *steward)
{
    steward->unpinned_at = clock_now();
    list_each (duty, &steward->duties, struct duty, link) {
        if (!duty->id)
            duty_end(steward, duty);
    }
}

void steward_note_unpin(struct steward *steward)
{
    pthread_mutex_lock(&steward->lock);
    note_unpin(steward);
    pthread_mutex_unlock(&steward->lock);
}

/* Exports of one source share their data, but each has its own listings and pins. */
static struct duty *duty_as_asked(struct steward *steward, const json_t *question, struct error *refusal)
{
    const char *source, *name, *path;
    enum fs_job_kind kind = 0;
    json_int_t id;
    uint64_t *exports;

    if (json_unpack((json_t *)question, "{sIssssss}", "job", &id, "source", &source, "kind", &name, "path",
                    &path) != 0 ||
        !id)
        return error_set(refusal, 0, "the question names no job"), NULL;
    while (kind < ARRAY_LEN(job_names) && !(job_names[kind] && strcmp(job_names[kind], name) == 0))
        kind++;
    if (kind == ARRAY_LEN(job_names))
        return error_set(refusal, 0, "it knows no job '%.64s'", name), NULL;
    if (steward->duties.len >= DUTIES_MAX)
        return error_set(refusal, 0, "it runs %d jobs already", DUTIES_MAX), NULL;
    size_t count = fs_exports_of(steward->service->fs, source, &exports);
    if (!count)
        return error_set(refusal, 0, "it does not serve that source as that identity"), NULL;

    if (kind == FS_JOB_UNPIN)
        note_unpin(steward);
    bool on_each = kind == FS_JOB_UNPIN || kind == FS_JOB_REFRESH || kind == FS_JOB_PRELOAD_METADATA;
    struct duty *duty = duty_start(steward, (uint64_t)id, kind, path, exports, on_each ? count : 1);
    free(exports);
    return duty;
}

static void answer_job(struct job *job)
{
    struct errand *errand = container_of(job, struct errand, job);
    struct steward *steward = errand->steward;
    uint64_t id = (uint64_t)json_int_at(errand->request->question, "job");
    struct duty *duty = NULL;
    struct error refusal;

    pthread_mutex_lock(&steward->lock);
    list_each (each, &steward->duties, struct duty, link)
        if (id && each->id == id)
            duty = each;
    if (!duty)
        duty = duty_as_asked(steward, errand->request->question, &refusal);
    if (duty) {
        struct fs_progress progress = duty_progress(duty);
        duty->asked_at = clock_now();
        member_answer(errand->request, progress_json(&progress));
        if (progress.finished)
            duty_end(steward, duty);
    } else {
        member_refuse(errand->request, "%s", refusal.text);
    }
    pthread_mutex_unlock(&steward->lock);
    free(errand);
}

/* An object with a field for each path. */
static json_t *pinned_paths(struct fs *fs, const char *source)
{
    json_t *paths = json_object();
    uint64_t *exports = NULL;
    size_t count = source ? fs_exports_of(fs, source, &exports) : 0;

    for (size_t i = 0; i < count; i++) {
        json_t *pins = fs_export_pins(fs, exports[i]);
        for (size_t at = 0; at < json_array_size(pins); at++)
            json_object_set_new(paths, json_string_at(json_array_get(pins, at), "path"), json_true());
        json_decref(pins);
    }
    free(exports);
    return paths;
}

static void answer_pins(struct job *job)
{
    struct errand *errand = container_of(job, struct errand, job);
    const char *source = json_string_at(errand->request->question, "source");

    member_answer(errand->request,
                  json_pack("{so}", "paths", pinned_paths(errand->steward->service->fs, source)));
    free(errand);
}

static void run_errand(struct steward *steward, struct member_request *request, void (*work)(struct job *job))
{
    struct errand *errand =
        xmemdup(&(struct errand){ .steward = steward, .request = request }, sizeof *errand);

    pool_run(steward->worker, &errand->job, work, NULL);
}

static void on_job(void *steward, struct member_request *request)
{
    run_errand(steward, request, answer_job);
}

static void on_pins(void *steward, struct member_request *request)
{
    run_errand(steward, request, answer_pins);
}

/* What a few of the others have pinned; NULL if none answers. */
static json_t *ask_for_pins(struct cluster *cluster, const struct source_token *token)
{
    struct inquiry inquiries[MEMBERS_ASKED_FOR_PINS] = { 0 };
    struct member_address *members;
    size_t count = cluster_teammates(cluster, token, &members), asked = MIN(count, ARRAY_LEN(inquiries));
    size_t first = count ? random_u64() % count : 0;
    json_t *paths = NULL;

    for (size_t i = 0; i < asked; i++) {
        inquiries[i].call.to = members[(first + i) % count];
        inquiries[i].question = json_pack("{ss}", "source", token->text);
    }
    cluster_inquire(cluster, "pins", inquiries, asked);
    for (size_t i = 0; i < asked; i++) {
        if (!inquiries[i].call.err) {
            paths = paths ? paths : json_object();
            json_object_update(paths, json_object_get(inquiries[i].call.answer, "paths"));
        }
        member_call_clear(&inquiries[i].call);
    }
    free(members);
    return paths;
}

/* A newcomer owns part of what was pinned before it came. False if this is to be tried again. */
static bool take_over_pins(struct steward *steward, uint64_t export_id)
{
    struct service *service = steward->service;
    struct source_token token;
    const char *path;
    json_t *value;

    if (!fs_export_token(service->fs, export_id, &token))
        return true;
    json_t *theirs = ask_for_pins(service->cluster, &token);
    if (!theirs)
        return false;
    json_t *ours = pinned_paths(service->fs, token.text);
    pthread_mutex_lock(&steward->lock);
    bool settled = clock_now() - steward->unpinned_at > UNPIN_SETTLES;
    json_object_foreach (theirs, path, value) {
        if (settled && !json_object_get(ours, path))
            duty_start(steward, 0, FS_JOB_PIN, path, &export_id, 1);
    }
    pthread_mutex_unlock(&steward->lock);
    json_decref(ours);
    json_decref(theirs);
    return settled;
}

static void take_over_all_pins(struct steward *steward, bool anew)
{
    struct service *service = steward->service;
    uint64_t ids[SOURCES_MAX];
    size_t count = 0;

    pthread_mutex_lock(&service->lock);
    list_each (served, &service->sources, struct served, link) {
        served->has_cluster_pins &= !anew;
        if (!served->has_cluster_pins)
            ids[count++] = served->id;
    }
    pthread_mutex_unlock(&service->lock);
    for (size_t i = 0; i < count; i++) {
        if (!take_over_pins(steward, ids[i]))
            continue;
        pthread_mutex_lock(&service->lock);
        list_each (served, &service->sources, struct served, link)
            served->has_cluster_pins |= served->id == ids[i];
        pthread_mutex_unlock(&service->lock);
    }
}

static void drop_idle_duties(struct steward *steward)
{
    list_each (duty, &steward->duties, struct duty, link) {
        struct fs_progress progress = duty->id ? (struct fs_progress){ 0 } : duty_progress(duty);
        if (progress.err)
            log_warn_limited("cannot take this member's share of a pin: %s", progress.error.text);
        if (duty->id ? clock_now() - duty->asked_at > LEADER_PATIENCE : progress.finished)
            duty_end(steward, duty);
    }
}

/* False if it is time to stop. */
static bool rest(struct steward *steward)
{
    nanos until = clock_now() + ROUND_INTERVAL;

    pthread_mutex_lock(&steward->lock);
    drop_idle_duties(steward);
    if (!steward->stopping)
        pthread_cond_timedwait(&steward->wake, &steward->lock,
                               &(struct timespec){ until / SECOND, until % SECOND });
    bool stopping = steward->stopping;
    pthread_mutex_unlock(&steward->lock);
    return !stopping;
}

static void *steward_main(void *context)
{
    struct steward *steward = context;
    struct service *service = steward->service;
    unsigned generation = 0, returns = 0;
    nanos renew_at = FOREVER;

    do {
        unsigned current = cluster_generation(service->cluster);
        if (current != generation)
            renew_at = MIN(renew_at, clock_now() + OWNERS_SETTLE);
        generation = current;
        if (clock_now() >= renew_at) {
            fs_renew_pins(service->fs);
            renew_at = FOREVER;
        }
        current = cluster_returns(service->cluster);
        take_over_all_pins(steward, current != returns);
        returns = current;
    } while (rest(steward));
    return NULL;
}

struct steward *steward_open(struct service *service)
{
    struct steward *steward = xcalloc(1, sizeof *steward);
    pthread_condattr_t monotonic;

    steward->service = service;
    steward->worker = pool_start("member-jobs", 1);
    steward->unpinned_at = -FOREVER;
    pthread_mutex_init(&steward->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&steward->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    cluster_handle(service->cluster, "job", on_job, steward);
    cluster_handle(service->cluster, "pins", on_pins, steward);
    return steward;
}

void steward_start(struct steward *steward)
{
    steward->thread = thread_start("steward", steward_main, steward);
    steward->started = true;
}

void steward_close(struct steward **closing)
{
    struct steward *steward = *closing;

    pthread_mutex_lock(&steward->lock);
    steward->stopping = true;
    pthread_cond_signal(&steward->wake);
    pthread_mutex_unlock(&steward->lock);
    if (steward->started)
        pthread_join(steward->thread, NULL);
    pool_stop(&steward->worker);
    list_each (duty, &steward->duties, struct duty, link)
        duty_end(steward, duty);
    pthread_cond_destroy(&steward->wake);
    pthread_mutex_destroy(&steward->lock);
    free(steward);
    *closing = NULL;
}

/* The "job" request: run one kind of fs/job.h on what some PATHs mean, and report how far it is.
 *
 * {"kind": NAME, "path": PATH} or, for "preload-list", lines that are arrays of paths, up to an empty one.
 * Each source has a job of its own, so one that is down holds up no other. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "cli/control.h"
#include "cli/path_list.h"
#include "service/job.h"

#define REPORT_EVERY (200 * MILLISECOND)

static const char *const kind_names[] = {
    [FS_JOB_MEASURE] = "measure", [FS_JOB_PRELOAD_METADATA] = "preload-metadata",
    [FS_JOB_PRELOAD] = "preload", [FS_JOB_PRELOAD_LIST] = "preload-list",
    [FS_JOB_PIN] = "pin",         [FS_JOB_UNPIN] = "unpin",
    [FS_JOB_EVICT] = "evict",     [FS_JOB_REFRESH] = "refresh",
    [FS_JOB_FLUSH] = "flush",
};

/* The work in one source. */
struct share {
    uint64_t export_id;
    struct buf paths; /* each with its NUL */
    size_t path_count;
    struct service_job *job;
    struct fs_progress progress;
};

struct work {
    struct control_call *call;
    enum fs_job_kind kind;
    struct share *shares;
    size_t share_count;
    uint64_t path_count, path_bytes;
    json_t *strays; /* listed paths that lie in no source: the first few, as failures */
    uint64_t stray_count;
};

static void add_target(struct work *work, const struct target *target)
{
    size_t i = 0;

    while (i < work->share_count && work->shares[i].export_id != target->export_id)
        i++;
    if (i == work->share_count) {
        work->shares = array_grow(work->shares, work->share_count++, sizeof *work->shares);
        work->shares[i] = (struct share){ .export_id = target->export_id };
    }
    buf_add(&work->shares[i].paths, target->path, strlen(target->path) + 1);
    work->shares[i].path_count++;
}

static int add_tree(struct work *work, const char *path)
{
    struct target targets[SOURCES_MAX];
    size_t count = service_resolve(work->call->service, path, targets, SOURCES_MAX);

    if (!count && strcmp(path, "/") != 0)
        return error_set(&work->call->error, -ENOENT,
                         "%.400s is in no source: start it with a name that `bucketnfs status` lists", path);
    for (size_t i = 0; i < count; i++)
        add_target(work, &targets[i]);
    return 0;
}

static int add_listed(struct work *work, const char *path)
{
    struct target target;

    if (!path)
        return error_set(&work->call->error, -EINVAL, "expected an array of paths");
    work->path_bytes += strlen(path) + 1;
    if (++work->path_count > LIST_PATHS_MAX || work->path_bytes > LIST_BYTES_MAX)
        return error_set(&work->call->error, -E2BIG, "a list holds at most %d paths in %s: split it",
                         LIST_PATHS_MAX, size_text(LIST_BYTES_MAX).text);
    if (service_resolve(work->call->service, path, &target, 1) == 1)
        add_target(work, &target);
    else if (work->stray_count++ < FS_JOB_FAILURES_MAX)
        json_array_append_new(work->strays, json_sprintf("%s: in no source", path));
    return 0;
}

static int receive_list(struct work *work)
{
    int err = 0;

    for (size_t count = 1; count && !err;) {
        json_t *batch = channel_receive(work->call->channel);
        if (!json_is_array(batch))
            err = error_set(&work->call->error, -EINVAL, "the list of paths broke off");
        count = json_array_size(batch);
        for (size_t i = 0; i < count && !err; i++)
            err = add_listed(work, json_string_value(json_array_get(batch, i)));
        json_decref(batch);
    }
    return err;
}

static int read_request(struct work *work)
{
    const char *kind, *path = "/";

    if (json_unpack((json_t *)work->call->request, "{sss?s}", "kind", &kind, "path", &path) != 0)
        return error_set(&work->call->error, -EINVAL, "a job needs a kind and a path");
    for (work->kind = 0; work->kind < ARRAY_LEN(kind_names); work->kind++)
        if (strcmp(kind_names[work->kind], kind) == 0)
            return work->kind == FS_JOB_PRELOAD_LIST ? receive_list(work) : add_tree(work, path);
    return error_set(&work->call->error, -ENOSYS, "this server knows no job '%.64s'", kind);
}

static void start_share(struct work *work, struct share *share)
{
    const char **paths = xcalloc(share->path_count, sizeof *paths), *path = share->paths.data;

    for (size_t i = 0; i < share->path_count; i++, path += strlen(path) + 1)
        paths[i] = path;
    share->job =
        service_job_start(work->call->service, share->export_id, work->kind, paths, share->path_count);
    free(paths);
    buf_free(&share->paths);
}

/* Wait a little for the jobs, and add up where they are. */
static struct fs_progress advance(struct work *work)
{
    struct fs_progress sum = { .finished = true, .all_found = true, .files_failed = work->stray_count };
    nanos deadline = clock_now() + REPORT_EVERY;

    for (struct share *share = work->shares; share < work->shares + work->share_count; share++) {
        const struct fs_progress *own = &share->progress;
        nanos left = deadline - clock_now();
        if (!own->finished)
            service_job_wait(share->job, MAX(left, 0), &share->progress);
        sum.finished &= own->finished;
        sum.all_found &= own->all_found;
        sum.files_found += own->files_found;
        sum.bytes_found += own->bytes_found;
        sum.files_done += own->files_done;
        sum.bytes_done += own->bytes_done;
        sum.files_failed += own->files_failed;
    }
    return sum;
}

static json_t *progress_json(const struct fs_progress *progress)
{
    return json_pack("{sbsIsIsIsIsI}", "all_found", progress->all_found, "files",
                     (json_int_t)progress->files_found, "bytes", (json_int_t)progress->bytes_found,
                     "files_done", (json_int_t)progress->files_done, "bytes_done",
                     (json_int_t)progress->bytes_done, "files_failed", (json_int_t)progress->files_failed);
}

/* A job knows paths only within its source, so the source's name goes in front. */
static void add_message(json_t *messages, const char *label, const char *text)
{
    bool named = label && strcmp(label, "/") != 0;
    char *message = named ? xasprintf("/%s%s%s", label, *text == '/' ? "" : ": ", text) : xstrdup(text);

    json_array_append_new(messages, json_text(message));
    free(message);
}

/* The last progress, with "failures" for single files and "errors" for whole sources. */
static json_t *result_json(const struct work *work, const struct fs_progress *sum)
{
    json_t *result = progress_json(sum), *failures = json_copy(work->strays), *errors = json_array();
    bool unpinned_some = false;

    for (size_t i = 0; i < work->share_count; i++)
        unpinned_some |= work->kind == FS_JOB_UNPIN && !work->shares[i].progress.err;
    for (const struct share *share = work->shares; share < work->shares + work->share_count; share++) {
        const struct fs_progress *own = &share->progress;
        char *label = service_source_label(work->call->service, share->export_id);
        for (size_t i = 0; i < own->failure_count; i++)
            add_message(failures, label, own->failures[i]);
        if (own->err && !(own->err == -ENOENT && unpinned_some)) /* `unpin /` needs no pin in every source */
            add_message(errors, label, own->error.text);
        free(label);
    }
    json_object_set_new(result, "failures", failures);
    json_object_set_new(result, "errors", errors);
    return result;
}

static int follow(struct work *work)
{
    struct fs_progress sum;

    while (!(sum = advance(work)).finished) {
        if (control_call_abandoned(work->call))
            return error_set(&work->call->error, -ECANCELED, "the server is stopping");
        if (channel_has_room(work->call->channel)) /* a command that is suspended misses some */
            channel_send(work->call->channel, json_pack("{so}", "progress", progress_json(&sum)));
    }
    work->call->result = result_json(work, &sum);
    return 0;
}

int control_job(struct control_call *call)
{
    struct work work = { .call = call, .strays = json_array() };
    int err = read_request(&work);

    for (size_t i = 0; i < work.share_count && !err; i++)
        start_share(&work, &work.shares[i]);
    if (!err)
        err = follow(&work);
    for (size_t i = 0; i < work.share_count; i++) {
        if (work.shares[i].job)
            service_job_end(&work.shares[i].job);
        buf_free(&work.shares[i].paths);
    }
    free(work.shares);
    json_decref(work.strays);
    return err;
}

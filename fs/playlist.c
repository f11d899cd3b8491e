/* Preloading a list of files in the order in which a job will read them.
 *
 * Files are kept for as long as the cache has room. From then on they only pass through it, so the list
 * advances as its readers do: what is fetched and not yet read stays within a window that fits. */
#include "fs/job_internal.h"

#include <errno.h>
#include <stdlib.h>

#include "fs/view.h"

enum { LOOKUPS_AHEAD = 512, PASSING_MAX = 64 * 1024, SKIPPED_AFTER = 256, TURN = 2000 };

/* The list, sorted by path and then by position, to tell where a reader is. */
struct mention {
    uint64_t hash;
    size_t position;
};

/* A file of the list on its way from a path to the feeder. */
struct lookup {
    struct link link;
    struct playlist *playlist;
    struct waiter waiter;
    size_t position;
    int err; /* WAITING at first */
    struct cache_object file;
};

struct passing {
    struct link link;
    size_t position;
    uint64_t size;
};

struct playlist {
    struct fs_job *job;
    struct mention *mentions;
    bool *read;
    size_t next, readers_at;
    struct list lookups, passing;
    uint64_t passing_bytes;
};

static uint64_t path_hash(const char *path)
{
    return path ? name_hash(path, strlen(path)) : 0;
}

static int by_hash(const void *a, const void *b)
{
    const struct mention *left = a, *right = b;

    if (left->hash != right->hash)
        return left->hash < right->hash ? -1 : 1;
    return (left->position > right->position) - (left->position < right->position);
}

static void lookup_free(struct lookup *lookup)
{
    wait_cancel(&lookup->waiter);
    list_remove(&lookup->playlist->lookups, &lookup->link);
    cache_object_free(&lookup->file);
    free(lookup);
}

static void lookup_run(struct waiter *waiter)
{
    struct lookup *lookup = container_of(waiter, struct lookup, waiter);
    struct fs_job *job = lookup->playlist->job;
    struct asker asker = asker_on_core(job->export, waiter, job->began);
    const char *path = job->paths[lookup->position];
    struct source source;
    struct entry entry;
    struct dir *parent = NULL;

    lookup->err = path ? path_find(&asker, path, ABSENT_AFRESH, &parent, &entry) : -ENOENT;
    if (!lookup->err)
        lookup->err = entry.kind == FS_DIR ? -EISDIR : source_of_entry(&source, parent, &entry);
    if (!lookup->err) {
        lookup->file = cache_object_copy(&source.object);
        job->progress.bytes_found += entry.size;
    }
    if (lookup->err != WAITING)
        feeder_resume(&job->feeder);
}

static void look_ahead(struct playlist *playlist)
{
    while (playlist->lookups.len < LOOKUPS_AHEAD && playlist->next < playlist->job->path_count) {
        struct lookup *lookup = xmalloc(sizeof *lookup);
        *lookup =
            (struct lookup){ .playlist = playlist, .waiter.wake = lookup_run, .position = playlist->next++ };
        list_append(&playlist->lookups, &lookup->link);
        lookup_run(&lookup->waiter);
    }
}

static void pass_on(struct playlist *playlist, struct passing *passing)
{
    playlist->passing_bytes -= passing->size;
    list_remove(&playlist->passing, &passing->link);
    free(passing);
}

/* Room comes back in the order of fetching, as it does in the cache. */
static bool window_has_room(struct playlist *playlist, uint64_t size)
{
    for (struct passing *oldest; (oldest = list_first(&playlist->passing, struct passing, link));) {
        if (!playlist->read[oldest->position] &&
            oldest->position + MIN(SKIPPED_AFTER, playlist->passing.len / 2) >= playlist->readers_at)
            break;
        pass_on(playlist, oldest);
    }
    uint64_t window = cache_probation_room(playlist->job->fs->cache) / 4 * 3;
    return !playlist->passing.len ||
           (playlist->passing.len < PASSING_MAX && playlist->passing_bytes + size <= window);
}

/* False if the file has to wait for the readers. */
static bool offer(struct playlist *playlist, const struct lookup *lookup)
{
    struct fs_job *job = playlist->job;
    uint64_t absent = lookup->file.size - cache_bytes_held(job->fs->cache, &lookup->file);

    if (playlist->read[lookup->position] && absent) {
        job_range_loaded(&job->feeder, lookup->file.size);
        job_file_loaded(&job->feeder, &lookup->file, 0, NULL);
        return true;
    }
    bool keep = !absent || cache_could_keep(job->fs->cache, absent, job->feeder.idle_since);
    if (!keep && !window_has_room(playlist, absent))
        return false;
    if (!keep) {
        struct passing passing = { .position = lookup->position, .size = absent };
        list_append(&playlist->passing, xmemdup(&passing, sizeof passing));
        playlist->passing_bytes += absent;
    }

    /* Of a file that is larger than the window, readahead fetches each part when its reader gets there. */
    if (keep || absent <= cache_probation_room(job->fs->cache)) {
        feeder_take(&job->feeder, &lookup->file);
    } else {
        cache_read_ahead(job->fs->cache, &lookup->file, 0, CHUNK_SIZE);
        job_file_loaded(&job->feeder, &lookup->file, 0, NULL);
    }
    return true;
}

static void advance(struct feeder *feeder)
{
    struct fs_job *job = container_of(feeder, struct fs_job, feeder);
    struct playlist *playlist = job->state;

    for (unsigned turn = 0; turn < TURN; turn++) {
        look_ahead(playlist);
        struct lookup *lookup = list_first(&playlist->lookups, struct lookup, link);
        if (!lookup && feeder_is_idle(feeder))
            job_finish_by_failures(job);
        if (!lookup || lookup->err == WAITING || !feeder_can_take(feeder))
            return;
        const char *path = job->paths[lookup->position];
        if (lookup->err)
            job_file_failed(job, path ? path : "..", job_explain(job, lookup->err));
        else if (!offer(playlist, lookup))
            return;
        lookup_free(lookup);
    }
    feeder_resume(feeder);
}

static void playlist_stop(struct fs_job *job)
{
    struct playlist *playlist = job->state;

    list_each (lookup, &playlist->lookups, struct lookup, link)
        lookup_free(lookup);
    list_each (passing, &playlist->passing, struct passing, link)
        pass_on(playlist, passing);
    free(playlist->mentions);
    free(playlist->read);
    free(playlist);
    job->state = NULL;
}

/* On the asking thread, since a list of millions takes a while to sort. */
void playlist_prepare(struct fs_job *job)
{
    struct playlist *playlist = xcalloc(1, sizeof *playlist);

    playlist->job = job;
    playlist->read = xcalloc(job->path_count, sizeof *playlist->read);
    playlist->mentions = xcalloc(job->path_count, sizeof *playlist->mentions);
    for (size_t i = 0; i < job->path_count; i++)
        playlist->mentions[i] = (struct mention){ path_hash(job->paths[i]), i };
    qsort(playlist->mentions, job->path_count, sizeof *playlist->mentions, by_hash);
    job->state = playlist;
    job->stop = playlist_stop;
    job->progress.files_found = job->path_count;
}

void playlist_start(struct fs_job *job)
{
    job->feeder = (struct feeder){ job->export,
                                   FETCH_PASSING,
                                   clock_now(),
                                   .fetched = job_range_loaded,
                                   .file_done = job_file_loaded,
                                   .ready = advance };
    feeder_resume(&job->feeder);
}

/* A path may stand in the list once for each epoch; a read belongs to the mention nearest the readers. */
static const struct mention *nearest_mention(const struct playlist *playlist, uint64_t hash)
{
    struct mention wanted = { hash, playlist->readers_at };
    size_t low = 0, high = playlist->job->path_count;

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (by_hash(&playlist->mentions[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    const struct mention *after = &playlist->mentions[low],
                         *before = low && after[-1].hash == hash ? after - 1 : NULL;
    if (low == playlist->job->path_count || after->hash != hash)
        return before;
    bool just_passed =
        before && wanted.position - before->position < MIN(SKIPPED_AFTER, after->position - wanted.position);
    return just_passed ? before : after;
}

bool playlists_note_read(struct export *export, const char *key)
{
    bool listed = false;

    list_each (job, &export->jobs, struct fs_job, link) {
        struct playlist *playlist =
            job->kind == FS_JOB_PRELOAD_LIST && job->feeder.export ? job->state : NULL;
        const struct mention *mention = playlist ? nearest_mention(playlist, path_hash(key)) : NULL;
        if (!mention)
            continue;
        playlist->read[mention->position] = listed = true;

        /* One stray read far down the list is not where the readers are; many of them soon are. */
        if (mention->position > playlist->readers_at)
            playlist->readers_at =
                MIN(mention->position, MAX(playlist->next, playlist->readers_at + SKIPPED_AFTER));
        feeder_resume(&job->feeder);
    }
    return listed;
}

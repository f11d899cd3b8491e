/* The bytes of a READ, from the cache. */
#include "fs/attempt.h"

#include <errno.h>
#include <stdlib.h>

#include "base/counters.h"
#include "fs/prefetch.h"

enum { OUTDATED_TRIES = 3 };

static bool copy_out(struct fs_op *op)
{
    struct cache_extent *extents = op->data.extents;
    bool copied = cache_extent_copy(&extents[0], op->scratch) &&
                  (!extents[1].file || cache_extent_copy(&extents[1], (char *)op->scratch + extents[0].len));

    op->data.bytes = copied ? op->scratch : NULL;
    return copied;
}

bool bytes_try(struct fs *fs, struct attempt *attempt, bool *first_use)
{
    struct fs_op *op = attempt->op;
    struct cache_extent *extents = op->data.extents;

    if (!cache_hold(fs->cache, &attempt->source.object, op->offset, op->data.len, extents, first_use))
        return false;
    bool small = op->data.len <= FS_COPY_MAX;
    bool served = small ? copy_out(op)
                        : cache_extent_resident(&extents[0]) &&
                              (!extents[1].file || cache_extent_resident(&extents[1]));
    if (small || !served) {
        cache_extent_release(&extents[0]);
        cache_extent_release(&extents[1]);
    }
    counter_add(cache_hits, served);
    return served;
}

void bytes_free(struct pending *pending)
{
    cache_object_free(&pending->read.object);
    pending->read = (struct cache_read){ 0 };
    pending->reading = false;
}

static void fetched(struct cache_read *read)
{
    struct pending *pending = container_of(read, struct pending, read);
    struct fs_op *op = pending->op;
    int err = read->err;

    if (err == -ESTALE || err == -ENOENT) {
        /* Learn what took its place before saying STALE, so that the client's next LOOKUP finds that. */
        bytes_free(pending);
        pending->began = fs_now(pending->fs);
        if (++pending->outdated < OUTDATED_TRIES)
            pending_run(pending);
        else
            pending_finish(pending, -EIO);
        return;
    }
    if (!err) {
        counter_increase(read->missed ? COUNTER_cache_misses : COUNTER_cache_hits, 1);
        memcpy(op->data.extents, read->extents, sizeof read->extents);
    }
    if (read->first_use && !read->missed && !pending->export->closing)
        prefetch_note_read(pending->export, &read->object, read->offset, read->len, false);
    pending_finish(pending, err);
}

void bytes_fetch(struct attempt *attempt)
{
    struct pending *pending = attempt->pending;
    struct cache_read *read = &pending->read;

    *read = (struct cache_read){ cache_object_copy(&attempt->source.object), attempt->op->offset,
                                 attempt->op->data.len, .done = fetched };
    pending->reading = true;
    cache_read(pending->fs->cache, read);
    if (read->missed)
        prefetch_note_read(pending->export, &read->object, read->offset, read->len, read->requested);
}

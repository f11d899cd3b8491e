#include "fs/view.h"

#include <errno.h>

static void item_of_entry(struct item *item, struct dir *parent, const struct entry *entry)
{
    *item = (struct item){
        .kind = entry->kind,
        .handle = { HANDLE_DIR, parent->export->id, parent->place, entry->hash, 0 },
        .entry = *entry,
        .parent = parent,
    };
    if (entry->kind != FS_DIR) {
        item->handle.type = HANDLE_OBJECT;
        item->handle.generation = object_generation(entry->key, entry->name_len, entry->etag, entry->size);
    }
}

static void item_of_dir(struct item *item, struct dir *dir, const struct handle *handle)
{
    *item = (struct item){ .kind = FS_DIR, .handle = *handle, .entry.posix = dir->posix, .dir = dir };
}

static int view_open(struct asker *asker, struct item *item)
{
    if (item->kind != FS_DIR)
        return -ENOTDIR;
    return item->dir ? 0 : dir_get_child(asker, item->parent, &item->entry, &item->dir);
}

static bool names_it(const struct handle *handle, const struct item *item)
{
    return item->kind != FS_NONE && item->handle.type == handle->type &&
           item->handle.generation == handle->generation;
}

static int find_in_parent(struct asker *asker, const struct handle *handle, enum freshness freshness,
                          struct item *item)
{
    struct finding found;
    struct dir *parent;
    int err = dir_resolve(asker, &handle->parent, &parent);

    for (; !err && !(err = dir_find(asker, parent, NULL, 0, handle->name_hash, freshness, &found));
         freshness = AFRESH) {
        if (found.entry.kind != FS_NONE) {
            item_of_entry(item, parent, &found.entry);
            if (names_it(handle, item))
                return 0;
        }
        if (freshness == AFRESH)
            return -ESTALE;
    }
    return err;
}

static bool is_root(const struct handle *handle)
{
    return handle->type == HANDLE_DIR && !handle->parent.id && !handle->name_hash && !handle->generation;
}

int view_resolve(struct asker *asker, const struct handle *handle, enum freshness freshness,
                 struct item *item)
{
    struct dir *dir;

    if (handle->type == HANDLE_LOCAL)
        return -ESTALE;
    if (handle->type == HANDLE_OBJECT)
        return find_in_parent(asker, handle, freshness, item);

    uint64_t place_id = hash_pair(handle->parent.id, handle->name_hash);
    if (!is_root(handle) && (!dir_at(asker->export, place_id) || handle->generation)) {
        int err = find_in_parent(asker, handle, ANY_AGE, item);
        return err ? err : view_open(asker, item);
    }
    int err = is_root(handle) ? dir_get(asker, "", 0, &dir) : dir_load(asker, place_id, &dir);
    if (!err)
        item_of_dir(item, dir, handle);
    return err;
}

static void note(atomic_bool *flag)
{
    if (!atomic_load_explicit(flag, memory_order_relaxed))
        *flag = true;
}

int view_lookup(struct asker *asker, struct item *parent, const char *name, size_t len,
                enum freshness freshness, struct item *item)
{
    struct finding found;
    int err = view_open(asker, parent);

    if (err)
        return err;
    if (parent->dir->path_len + len > asker->export->backend->key_max)
        return -ENOENT;
    if ((err = dir_find(asker, parent->dir, name, len, name_hash(name, len), freshness, &found)))
        return err;
    note(&parent->dir->told);
    if (found.entry.kind == FS_NONE)
        return -ENOENT;
    item_of_entry(item, parent->dir, &found.entry);
    return 0;
}

int view_parent(struct asker *asker, struct item *dir, struct item *parent)
{
    struct dir *above;
    int err = view_open(asker, dir);

    if (!err)
        err = dir_get(asker, dir->dir->path, path_parent_len(dir->dir->path, dir->dir->path_len), &above);
    if (!err) {
        struct handle handle = handle_of_dir(asker->export->id, above->path, above->path_len);
        item_of_dir(parent, above, &handle);
    }
    return err;
}

int view_validate(struct asker *asker, struct item *dir)
{
    struct item entry;
    int err = view_open(asker, dir);

    if (!err)
        err = dir_validate(asker, dir->dir, WITHIN_TTL);
    if (err || is_root(&dir->handle) || !dir->dir->listing || dir->dir->listing->count)
        return err;

    /* A store lists what is not there as empty, so only the parent can tell. */
    return find_in_parent(asker, &dir->handle, WITHIN_TTL, &entry);
}

struct fs_attr view_attr(const struct asker *asker, const struct item *item, bool validated)
{
    const struct export_settings *settings = &asker->export->settings;
    const struct entry *entry = &item->entry;
    struct fs_attr attr = { item->kind,  settings->file_mode,          settings->uid, settings->gid,
                            entry->size, handle_fileid(&item->handle), entry->mtime,  entry->mtime };

    if (item->kind == FS_DIR) {
        uint64_t place_id = hash_pair(item->handle.parent.id, item->handle.name_hash);
        const struct dir *dir = item->dir ? item->dir : dir_at(asker->export, place_id);
        if (!validated && dir && !dir_is_validated(asker, dir))
            return (struct fs_attr){ 0 };
        attr.mode = settings->dir_mode;
        attr.size = 4096;
        attr.mtime = attr.ctime = dir_mtime(asker->export, place_id);
    }
    if (entry->posix.present) {
        attr.mode = entry->posix.mode;
        attr.uid = entry->posix.uid;
        attr.gid = entry->posix.gid;
        if (item->kind != FS_DIR || attr.mtime == asker->export->fs->created)
            attr.mtime = entry->posix.mtime;
    }
    if (item->kind == FS_SYMLINK)
        attr.mode = 0777;
    return attr;
}

int view_scan(struct asker *asker, struct item *dir, uint64_t cookie, enum freshness freshness,
              bool (*visit)(void *context, const struct item *item, const char *name, size_t len),
              void *context)
{
    struct entry last = { .key = "" };
    struct finding found;
    struct scan scan;
    struct item item;
    int err = view_open(asker, dir);

    if (!err && cookie)
        err = dir_find_cookie(asker, dir->dir, cookie, &last);
    if (!err)
        err = scan_begin(asker, dir->dir, cookie ? ANY_AGE : freshness, last.key, last.key_len, &scan);
    if (err)
        return err;
    note(&dir->dir->told);
    for (; !(err = scan_peek(asker, &scan, &found)); scan.cursor.index++) {
        item_of_entry(&item, dir->dir, &found.entry);
        if (!visit(context, &item, found.entry.key, found.entry.name_len))
            break;
    }
    return err;
}

int source_of_entry(struct source *source, const struct dir *dir, const struct entry *entry)
{
    if (dir->path_len + entry->name_len >= sizeof source->key)
        return -ENAMETOOLONG;
    *(char *)mempcpy(mempcpy(source->key, dir->path, dir->path_len), entry->key, entry->name_len) = '\0';
    memcpy(source->etag, entry->etag, strlen(entry->etag) + 1);
    memcpy(source->version, entry->version, strlen(entry->version) + 1);
    source->object =
        (struct cache_object){ dir->export->origin, source->key, source->etag,
                               source->version[0] ? source->version : NULL, .size = entry->size };
    cache_identify(&source->object);
    return 0;
}

int view_source(const struct item *item, struct source *source)
{
    return source_of_entry(source, item->parent, &item->entry);
}

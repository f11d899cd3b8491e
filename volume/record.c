#include "volume/record.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"

enum { FORMAT = 1 };
#define SUFFIX ".json"
#define DRAFT_SUFFIX ".new"

static json_t *pack(const struct volume_record *record)
{
    const struct volume_spec *spec = &record->spec;
    const struct volume_identity *identity = &spec->identity;

    /* clang-format off */
    return json_pack("{si ss ss sI ss ss so so sb so* ss* ss* ss* so s{ss* ss* ss* ss* ss*}}",
        "format", FORMAT,
        "driver", record->driver,
        "export_name", record->export_name,
        "export_id", (json_int_t)record->export_id,
        "key", spec->key,
        "alias", spec->alias,
        "options", json_deep_copy(spec->options),
        "details", json_deep_copy(spec->details),
        "read_only", spec->read_only,
        "group", spec->has_group ? json_integer(spec->group) : NULL,
        "tenant", spec->tenant,
        "identity_label", record->identity_label,
        "point", record->point,
        "users", record->users ? json_deep_copy(record->users) : json_object(),
        "identity",
            "access_key", identity->access_key,
            "secret_key", identity->secret_key,
            "session_token", identity->session_token,
            "role_arn", identity->role_arn,
            "token", identity->token);
    /* clang-format on */
}

static struct volume_identity unpack_identity(const json_t *identity)
{
    return (struct volume_identity){
        .access_key = json_string_at(identity, "access_key"),
        .secret_key = json_string_at(identity, "secret_key"),
        .session_token = json_string_at(identity, "session_token"),
        .role_arn = json_string_at(identity, "role_arn"),
        .token = json_string_at(identity, "token"),
    };
}

static struct volume_record unpack(json_t *document)
{
    return (struct volume_record){
        .spec = {
            .key = json_string_at(document, "key"),
            .alias = json_string_at(document, "alias"),
            .options = json_object_get(document, "options"),
            .details = json_object_get(document, "details"),
            .read_only = json_bool_at(document, "read_only"),
            .has_group = json_object_get(document, "group") != NULL,
            .group = (uint32_t)json_int_at(document, "group"),
            .identity = unpack_identity(json_object_get(document, "identity")),
            .tenant = json_string_at(document, "tenant"),
        },
        .driver = json_string_at(document, "driver"),
        .export_name = json_string_at(document, "export_name"),
        .export_id = (uint64_t)json_int_at(document, "export_id"),
        .identity_label = json_string_at(document, "identity_label"),
        .point = json_string_at(document, "point"),
        .users = json_object_get(document, "users"),
        .owner = document,
    };
}

static char *path_of(const char *dir, const struct volume_record *record, const char *suffix)
{
    return xasprintf("%s/%s%s", dir, record->export_name, suffix);
}

static int sync_and_close(int fd, int err)
{
    if (!err && fsync(fd) != 0)
        err = -errno;
    close(fd);
    return err;
}

static int write_file(const char *path, const json_t *document)
{
    char *text = json_dumps(document, JSON_INDENT(2));
    int fd = text ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    int err = fd < 0 ? -errno : sync_and_close(fd, pwrite_all(fd, text, strlen(text), 0));

    free(text);
    return err;
}

int record_copy(const struct volume_record *record, struct volume_record *copy, struct error *error)
{
    *copy = unpack(pack(record));
    return copy->owner ? 0 : error_set(error, -EINVAL, "a volume's names, paths and keys must be UTF-8");
}

int record_store(const char *dir, const struct volume_record *record, struct volume_record *stored,
                 struct error *error)
{
    int err = record_copy(record, stored, error);

    if (err)
        return err;

    char *draft = path_of(dir, record, DRAFT_SUFFIX), *path = path_of(dir, record, SUFFIX);
    err = write_file(draft, stored->owner);
    if (!err)
        err = rename(draft, path) == 0 ? sync_dir(dir) : -errno;
    if (err) {
        unlink(draft);
        json_decref(stored->owner);
        error_set(error, err, "cannot store the volume in %s: %s", dir, strerror(-err));
    }
    free(path);
    free(draft);
    return err;
}

int record_delete(const char *dir, const struct volume_record *record, struct error *error)
{
    char *path = path_of(dir, record, SUFFIX);
    int err = unlink(path) == 0 || errno == ENOENT ? sync_dir(dir) : -errno;

    free(path);
    return err ? error_set(error, err, "cannot remove the volume from %s: %s", dir, strerror(-err)) : 0;
}

static bool is_whole(const struct volume_record *record)
{
    return record->driver && record->export_name && record->export_id && record->spec.key &&
           record->spec.alias && json_is_object(record->spec.options) &&
           json_is_object(record->spec.details) && json_is_object(record->users);
}

/* jansson's own message is left out, because it quotes the file. */
static int read_file(const char *path, struct volume_record *record, struct error *error)
{
    *record = unpack(json_load_file(path, 0, NULL));

    int64_t format = json_int_at(record->owner, "format");
    if (format == FORMAT && is_whole(record))
        return 0;
    json_decref(record->owner);
    if (format > FORMAT)
        return error_set(error, -EPROTO, "%s was written by a newer bucketnfs: run that version", path);
    return error_set(error, -EIO, "%s is unreadable or damaged: restore it, or remove it to drop that volume",
                     path);
}

int records_load(const char *dir,
                 int (*take)(void *context, struct volume_record *record, struct error *error), void *context,
                 struct error *error)
{
    int err = make_dirs(dir, 0700);
    DIR *entries = err ? NULL : opendir(dir);

    if (!entries) {
        err = err ? err : -errno;
        return error_set(error, err, "cannot keep volumes in %s: %s", dir, strerror(-err));
    }
    for (const struct dirent *entry; !err && (entry = readdir(entries));) {
        char *path = xasprintf("%s/%s", dir, entry->d_name);
        struct volume_record record;
        if (ends_with(path, DRAFT_SUFFIX))
            unlink(path);
        else if (ends_with(path, SUFFIX) && (err = read_file(path, &record, error)) == 0)
            err = take(context, &record, error);
        free(path);
    }
    closedir(entries);
    return err;
}

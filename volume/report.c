/* What volumes show of themselves. Nothing here may carry a key, a token or an export's name. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "service/mount_table.h"
#include "volume/internal.h"

static const char *gravest_problem(const struct volume *volume)
{
    for (size_t i = 0; i < PROBLEM_KINDS; i++)
        if (volume->problems[i])
            return volume->problems[i];
    return NULL;
}

/* Consumes and returns `fields`. With the lock held. */
static json_t *with_state(const struct volume *volume, json_t *fields)
{
    if (volume->record.point)
        json_object_set_new(fields, "mountpoint", json_text(volume->record.point));
    if (gravest_problem(volume))
        json_object_set_new(fields, "problem", json_text(gravest_problem(volume)));
    return fields;
}

void volume_describe(struct volume *volume)
{
    pthread_mutex_lock(&volume->volumes->lock);
    service_describe(volume->volumes->service, volume->record.export_name,
                     with_state(volume, json_deep_copy(volume->record.spec.details)));
    pthread_mutex_unlock(&volume->volumes->lock);
}

void volume_set_problem(struct volume *volume, enum problem kind, const char *text)
{
    pthread_mutex_lock(&volume->volumes->lock);
    bool is_news = text && !same_text(text, volume->problems[kind]);
    free(volume->problems[kind]);
    volume->problems[kind] = xstrdup(text);
    pthread_mutex_unlock(&volume->volumes->lock);
    if (is_news)
        log_warn("volume %s: %s", volume->alias, text);
    volume_describe(volume);
}

static json_t *summary(const struct volume *volume)
{
    return with_state(volume, json_pack("{ssss*sbsI}", "key", volume->key, "url", volume->url, "writable",
                                        volume->writable, "users",
                                        (json_int_t)json_object_size(volume->record.users)));
}

json_t *volumes_list(struct volumes *volumes, const char *key)
{
    json_t *list = json_array();

    pthread_mutex_lock(&volumes->lock);
    list_each (volume, &volumes->all, struct volume, link)
        if (volume_exists(volume) && (!key || strcmp(key, volume->key) == 0))
            json_array_append_new(list, summary(volume));
    pthread_mutex_unlock(&volumes->lock);
    return list;
}

static const json_t *find_source(const json_t *status, const char *alias)
{
    const json_t *source;
    size_t i;

    json_array_foreach (json_object_get(status, "sources"), i, source)
        if (same_text(json_string_at(source, "name"), alias))
            return source;
    return NULL;
}

static void assess(const struct volume *volume, const json_t *status, struct volume_health *health)
{
    const json_t *source = find_source(status, volume->alias), *staging = json_object_get(status, "staging");
    const json_t *failing = json_array_get(json_object_get(source, "failing_uploads"), 0);
    int64_t size = json_int_at(staging, "size_bytes");

    *health = (struct volume_health){
        .staging_size = (uint64_t)size,
        .staging_free = (uint64_t)MAX(size - json_int_at(staging, "used_bytes"), 0),
        .pending_bytes = (uint64_t)json_int_at(source, "pending_bytes"),
    };
    if (failing)
        error_set(&health->problem, 0, "cannot upload %s: %s", json_string_at(failing, "path"),
                  json_string_at(failing, "reason"));
    else if (gravest_problem(volume))
        error_set(&health->problem, 0, "%s", gravest_problem(volume));
    else if (!json_bool_at(source, "reachable"))
        error_set(&health->problem, 0, "the store does not answer; only what is cached can be read");
}

bool volumes_health(struct volumes *volumes, const char *key, struct volume_health *health)
{
    json_t *status = fs_status(service_fs(volumes->service));
    char *point = NULL;

    pthread_mutex_lock(&volumes->lock);
    const struct volume *volume = volumes_find(volumes, key);
    bool exists = volume && volume_exists(volume);
    if (exists) {
        assess(volume, status, health);
        point = xstrdup(volume->record.point);
    }
    pthread_mutex_unlock(&volumes->lock);
    if (exists && !*health->problem.text && !(point && is_nfs_mount(point)))
        error_set(&health->problem, 0, "the volume is not mounted");
    free(point);
    json_decref(status);
    return exists;
}

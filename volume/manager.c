/* Volumes come and go here. Their mounts are in mounts.c, their keys in identity.c. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "volume/internal.h"

#define CLAIM_PATIENCE (30 * SECOND)

struct volume *volumes_find(struct volumes *volumes, const char *key)
{
    list_each (volume, &volumes->all, struct volume, link)
        if (strcmp(volume->key, key) == 0)
            return volume;
    return NULL;
}

static struct volume *add_blank(struct volumes *volumes, const char *key)
{
    struct volume *volume = xcalloc(1, sizeof *volume);

    volume->volumes = volumes;
    volume->key = xstrdup(key);
    list_append(&volumes->all, &volume->link);
    return volume;
}

static void discard(struct volume *volume)
{
    list_remove(&volume->volumes->all, &volume->link);
    for (size_t i = 0; i < PROBLEM_KINDS; i++)
        free(volume->problems[i]);
    json_decref(volume->record.owner);
    free(volume->url);
    free(volume->alias);
    free(volume->key);
    free(volume);
}

int volume_claim(struct volumes *volumes, const char *key, struct volume **claimed, struct error *error)
{
    nanos deadline = clock_now() + CLAIM_PATIENCE;
    struct timespec until = { .tv_sec = deadline / SECOND };
    struct volume *volume;
    int err = 0;

    pthread_mutex_lock(&volumes->lock);
    while (!err && (volume = volumes_find(volumes, key)) && volume->claimed)
        err = pthread_cond_clockwait(&volumes->released, &volumes->lock, CLOCK_MONOTONIC, &until);
    if (!err) {
        *claimed = volume ? volume : add_blank(volumes, key);
        (*claimed)->claimed = true;
    }
    pthread_mutex_unlock(&volumes->lock);
    return err ? error_set(error, -EALREADY, "an earlier call on this volume is still at work: try again")
               : 0;
}

void volume_release(struct volume **releasing)
{
    struct volume *volume = *releasing;
    struct volumes *volumes = volume->volumes;

    pthread_mutex_lock(&volumes->lock);
    volume->claimed = false;
    if (!volume_exists(volume))
        discard(volume);
    pthread_cond_broadcast(&volumes->released);
    pthread_mutex_unlock(&volumes->lock);
    *releasing = NULL;
}

bool volume_exists(const struct volume *volume)
{
    return volume->record.owner != NULL;
}

static void replace_record(struct volume *volume, const struct volume_record *record)
{
    pthread_mutex_lock(&volume->volumes->lock);
    json_decref(volume->record.owner);
    volume->record = *record;
    pthread_mutex_unlock(&volume->volumes->lock);
}

int volume_commit(struct volume *volume, const struct volume_record *changed, struct error *error)
{
    struct volume_record stored;
    int err = record_store(volume->volumes->dir, changed, &stored, error);

    if (!err) {
        replace_record(volume, &stored);
        volume_describe(volume);
    }
    return err;
}

void volume_commit_loosely(struct volume *volume, const struct volume_record *changed)
{
    struct volume_record copy;
    struct error error;

    if (volume_commit(volume, changed, &error) == 0)
        return;
    log_warn("volume %s: %s", volume->alias, error.text);
    if (record_copy(changed, &copy, NULL) == 0) {
        replace_record(volume, &copy);
        volume_describe(volume);
    }
}

static bool alias_taken(struct volumes *volumes, const char *alias)
{
    list_each (volume, &volumes->all, struct volume, link)
        if (volume->alias && strcmp(volume->alias, alias) == 0)
            return true;
    return false;
}

/* A pod can be replaced by one of the same name while its volume still waits for the store. */
static void reserve_alias(struct volume *volume, const char *wanted)
{
    char *alias = xstrdup(wanted);

    pthread_mutex_lock(&volume->volumes->lock);
    for (unsigned number = 2; alias_taken(volume->volumes, alias); number++) {
        free(alias);
        alias = xasprintf("%s~%u", wanted, number);
    }
    free(volume->alias);
    volume->alias = alias;
    pthread_mutex_unlock(&volume->volumes->lock);
}

static void note_served(struct volume *volume, const struct options *options)
{
    volume->served = true;
    pthread_mutex_lock(&volume->volumes->lock);
    volume->writable = options->export.writable;
    free(volume->url);
    volume->url = xstrdup(options->backend.source);
    pthread_mutex_unlock(&volume->volumes->lock);
}

static int serve(struct volume *volume, const struct volume_record *record, enum source_check check,
                 struct error *error)
{
    struct volume_settings settings;
    struct source_spec source = {
        .name = record->export_name,
        .options = &settings.options,
        .check = check,
        .id = record->export_id,
        .unlisted = true,
        .alias = volume->alias,
    };
    int err = volume_settings_make(volume->volumes->policy, record, &settings, error);

    if (!err)
        err = service_add(volume->volumes->service, &source, 1, error);
    if (!err)
        note_served(volume, &settings.options);
    options_free(&settings.options);
    return err;
}

int volume_revive(struct volume *volume, struct error *error)
{
    if (volume->served)
        return 0;

    int err = serve(volume, &volume->record, SOURCE_CHECK_NONE, error);
    volume_set_problem(volume, PROBLEM_NOT_SERVED, err ? error->text : NULL);
    return err;
}

static void warming_failed(void *volume, const char *reason)
{
    volume_set_problem(volume, PROBLEM_WARMING, reason);
}

void volume_warm(struct volume *volume)
{
    struct volume_settings settings;

    warmer_stop(&volume->warmer);
    volume_set_problem(volume, PROBLEM_WARMING, NULL);
    if (volume_settings_make(volume->volumes->policy, &volume->record, &settings, NULL) == 0)
        volume->warmer = warmer_start(&(struct warm_plan){
            .fs = service_fs(volume->volumes->service),
            .export_id = volume->record.export_id,
            .pin = settings.pin,
            .preload = settings.preload,
            .failed = warming_failed,
            .context = volume,
        });
    options_free(&settings.options);
}

static int create(struct volume *volume, const struct volume_spec *spec, struct error *error)
{
    struct volumes *volumes = volume->volumes;
    char name[2 * 16 + 1], *label = volume_identity_label(spec);
    struct volume_record record = {
        .spec = *spec,
        .driver = volumes->policy->driver,
        .export_name = name,
        .export_id = random_u64() | 1, /* 0 would ask for an id that can be worked out */
        .identity_label = label,
    };

    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, random_u64(), random_u64());
    reserve_alias(volume, spec->alias);
    record.spec.alias = volume->alias;

    int err = serve(volume, &record, SOURCE_CHECK_STRICT, error);
    if (!err && (err = volume_commit(volume, &record, error)) != 0)
        service_remove(volumes->service, name, true);
    if (!err)
        volume_warm(volume);
    free(label);
    return err;
}

static bool same_spec(const struct volume_spec *a, const struct volume_spec *b)
{
    return json_equal(a->options, b->options) && json_equal(a->details, b->details) &&
           a->read_only == b->read_only && a->has_group == b->has_group && a->group == b->group &&
           !a->identity.access_key == !b->identity.access_key &&
           same_text(a->identity.role_arn, b->identity.role_arn);
}

int volume_create(struct volume *volume, const struct volume_spec *spec, struct error *error)
{
    if (!volume_exists(volume))
        return create(volume, spec, error);
    if (!same_spec(&volume->record.spec, spec))
        return error_set(error, -EEXIST, "volume %s exists with other options: remove it first",
                         volume->alias);
    return volume_rekey(volume, &spec->identity, error);
}

int volume_remove(struct volume *volume, struct error *error)
{
    if (!volume_exists(volume))
        return 0;

    int err = volume_wind_down(volume, error);
    if (!err)
        err = record_delete(volume->volumes->dir, &volume->record, error);
    if (err)
        return err;
    warmer_stop(&volume->warmer);
    service_remove(volume->volumes->service, volume->record.export_name, true);
    replace_record(volume, &(struct volume_record){ 0 });
    return 0;
}

/* One volume that cannot be served, say for a profile that is gone, must not keep the others down. */
static int take_record(void *context, struct volume_record *record, struct error *error)
{
    struct volumes *volumes = context;
    struct volume *volume = add_blank(volumes, record->spec.key);
    struct error shown_as_problem;

    volume->record = *record;
    if (strcmp(record->driver, volumes->policy->driver) != 0)
        return error_set(error, -EINVAL, "%s holds the volumes of `bucketnfs %s`: choose another --state-dir",
                         volumes->dir, record->driver);
    reserve_alias(volume, record->spec.alias);
    volume_revive(volume, &shown_as_problem);
    return 0;
}

int volumes_open(struct service *service, const struct volume_policy *policy, struct volumes **opened,
                 struct error *error)
{
    struct volumes *volumes = xcalloc(1, sizeof *volumes);

    volumes->service = service;
    volumes->policy = policy;
    volumes->dir = xasprintf("%s/volumes", service_state_dir(service));
    pthread_mutex_init(&volumes->lock, NULL);
    pthread_cond_init(&volumes->released, NULL);

    int err = records_load(volumes->dir, take_record, volumes, error);
    list_each (volume, &volumes->all, struct volume, link)
        err = err ? err : volume_adopt_mount(volume, error);
    if (err)
        volumes_close(&volumes);
    *opened = volumes;
    return err;
}

void volumes_start(struct volumes *volumes)
{
    list_each (volume, &volumes->all, struct volume, link)
        if (volume->served && volume->record.point)
            volume_warm(volume);
}

void volumes_close(struct volumes **closing)
{
    struct volumes *volumes = *closing;

    if (!volumes)
        return;
    list_each (volume, &volumes->all, struct volume, link) {
        warmer_stop(&volume->warmer);
        discard(volume);
    }
    pthread_cond_destroy(&volumes->released);
    pthread_mutex_destroy(&volumes->lock);
    free(volumes->dir);
    free(volumes);
    *closing = NULL;
}

/* What a member says of itself. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cluster/internal.h"

enum { ID_FORMAT = 1 };

json_t *card_json(const struct card *card)
{
    json_t *sources = json_array();

    for (size_t i = 0; i < card->source_count; i++)
        json_array_append_new(sources, json_string(card->sources[i].text));
    return json_pack("{sIsIsIsIso}", "id", (json_int_t)card->id, "instance", (json_int_t)card->instance,
                     "serial", (json_int_t)card->serial, "cache_size", (json_int_t)card->cache_size,
                     "sources", sources);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(((const struct source_token *)a)->text, ((const struct source_token *)b)->text);
}

void card_sort(struct card *card)
{
    qsort(card->sources, card->source_count, sizeof *card->sources, by_text);
}

bool card_parse(const json_t *json, struct card *card)
{
    json_int_t id, instance, serial, size;
    json_t *sources;

    if (json_unpack((json_t *)json, "{sIsIsIsIso}", "id", &id, "instance", &instance, "serial", &serial,
                    "cache_size", &size, "sources", &sources) != 0 ||
        !instance || size <= 0)
        return false;
    *card = (struct card){ (uint64_t)id,
                           (uint64_t)instance,
                           (uint64_t)serial,
                           (uint64_t)size,
                           xcalloc(json_array_size(sources) + 1, sizeof *card->sources),
                           0 };
    for (size_t i = 0; i < json_array_size(sources); i++) {
        const char *token = json_string_value(json_array_get(sources, i));
        if (token && strlen(token) == SOURCE_TOKEN_LEN)
            memcpy(card->sources[card->source_count++].text, token, SOURCE_TOKEN_LEN);
    }
    card_sort(card);
    return true;
}

bool card_has(const struct card *card, const struct source_token *token)
{
    return card->source_count && bsearch(token, card->sources, card->source_count, sizeof *token, by_text);
}

static int store_id(const char *path, uint64_t id, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int err = fd < 0 || dprintf(fd, "%d %016" PRIx64 "\n", ID_FORMAT, id) < 0 || fsync(fd) < 0 ? -errno : 0;

    if (fd >= 0)
        close(fd);
    return err ? error_set(error, err, "cannot write %s: %s", path, strerror(-err)) : 0;
}

/* A file that is missing or damaged makes this a new member. */
int card_load_id(struct card *card, const char *state_dir, struct error *error)
{
    char *path = xasprintf("%s/member-id", state_dir), *text = NULL, *rest = NULL;
    unsigned long format = text_read(path, &text, NULL) == 0 ? strtoul(text, &rest, 10) : 0;
    int err = 0;

    card->id = format == ID_FORMAT ? strtoull(rest, NULL, 16) : 0;
    if (format > ID_FORMAT) {
        err = error_set(error, -EPROTO, "%s is from a newer bucketnfs; upgrade, or remove that file", path);
    } else if (!card->id) {
        card->id = random_u64() | 1;
        err = store_id(path, card->id, error);
    }
    free(text);
    free(path);
    return err;
}

#include "fs/replies.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hex.h"
#include "base/table.h"

#define SHELF "replies"
enum { REPLIES_MAX = 16 * 1024, KEY_SIZE = 17 };

struct stored_reply {
    uint64_t request_id;
    struct fs_outcome outcome;
};

struct reply {
    struct table_link by_request;
    struct link link;
    uint64_t serial;
    struct fs_outcome outcome;
};

struct replies {
    struct journal *journal;
    struct table by_request;
    struct list by_age;
    uint64_t last_serial;
};

static void add(struct replies *replies, uint64_t serial, const struct stored_reply *stored)
{
    struct reply *reply = xmalloc(sizeof *reply);

    reply->serial = replies->last_serial = serial;
    reply->outcome = stored->outcome;
    table_add(&replies->by_request, &reply->by_request, stored->request_id);
    list_append(&replies->by_age, &reply->link);
}

static void drop(struct replies *replies, struct reply *reply)
{
    table_remove(&replies->by_request, &reply->by_request);
    list_remove(&replies->by_age, &reply->link);
    free(reply);
}

static int load(void *replies, const char *key, json_t *value)
{
    const char *hex = json_string_value(value);
    struct stored_reply stored;

    if (!hex || !hex_decode(hex, &stored, sizeof stored))
        return -EIO;
    add(replies, strtoull(key, NULL, 16), &stored);
    return 0;
}

int replies_open(struct journal *journal, struct replies **replies, struct error *error)
{
    *replies = xcalloc(1, sizeof **replies);
    (*replies)->journal = journal;
    int err = journal_each(journal, SHELF, load, *replies);
    return err ? error_set(error, err, "the journal is damaged; restore it, or choose another --state-dir")
               : 0;
}

void replies_close(struct replies **replies)
{
    list_each (reply, &(*replies)->by_age, struct reply, link)
        drop(*replies, reply);
    free(*replies);
    *replies = NULL;
}

const struct fs_outcome *replies_find(const struct replies *replies, uint64_t request_id)
{
    const struct reply *reply = table_find(&replies->by_request, request_id, struct reply, by_request);
    return reply ? &reply->outcome : NULL;
}

static void put(struct replies *replies, uint64_t serial, json_t *value)
{
    char key[KEY_SIZE];

    snprintf(key, sizeof key, "%016" PRIx64, serial);
    journal_put(replies->journal, SHELF, key, value);
}

void replies_keep(struct replies *replies, uint64_t request_id, const struct fs_outcome *outcome)
{
    struct reply *old = table_find(&replies->by_request, request_id, struct reply, by_request);
    struct stored_reply stored = { request_id, *outcome };
    char hex[2 * sizeof stored + 1];

    if (!request_id)
        return;
    if (old ||
        (replies->by_age.len >= REPLIES_MAX && (old = list_first(&replies->by_age, struct reply, link)))) {
        put(replies, old->serial, NULL);
        drop(replies, old);
    }
    add(replies, replies->last_serial + 1, &stored);
    hex_write(&stored, sizeof stored, hex);
    put(replies, replies->last_serial, json_string_nocheck(hex));
}

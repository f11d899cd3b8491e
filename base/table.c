#include "base/table.h"

#include <stdlib.h>

static struct table_link **bucket_of(const struct table *table, uint64_t key)
{
    return &table->buckets[key & (table->size - 1)];
}

static void push(struct table *table, struct table_link *link)
{
    struct table_link **bucket = bucket_of(table, link->key);
    link->next = *bucket;
    *bucket = link;
}

static void grow(struct table *table)
{
    struct table old = *table;

    table->size = old.size ? 2 * old.size : 4;
    table->buckets = xcalloc(table->size, sizeof(struct table_link *));
    for (size_t i = 0; i < old.size; i++) {
        for (struct table_link *link = old.buckets[i], *next; link; link = next) {
            next = link->next;
            push(table, link);
        }
    }
    free(old.buckets);
}

void table_add(struct table *table, struct table_link *link, uint64_t key)
{
    if (table->len == table->size)
        grow(table);
    link->key = key;
    push(table, link);
    table->len++;
}

void table_remove(struct table *table, struct table_link *link)
{
    struct table_link **at = bucket_of(table, link->key);

    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    if (--table->len == 0) {
        free(table->buckets);
        *table = (struct table){ 0 };
    }
}

static struct table_link *seek(struct table_link *link, uint64_t key)
{
    while (link && link->key != key)
        link = link->next;
    return link;
}

struct table_link *table_first(const struct table *table, uint64_t key)
{
    return table->size ? seek(*bucket_of(table, key), key) : NULL;
}

struct table_link *table_again(const struct table_link *link)
{
    return seek(link->next, link->key);
}

struct table_link *table_next(const struct table *table, const struct table_link *link)
{
    if (link && link->next)
        return link->next;
    for (size_t i = link ? (link->key & (table->size - 1)) + 1 : 0; i < table->size; i++)
        if (table->buckets[i])
            return table->buckets[i];
    return NULL;
}

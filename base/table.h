/* An intrusive hash table under 64-bit keys that are already well mixed. Keys may repeat.
 * A zeroed table is empty, and an empty table holds no memory. No locking. */
#pragma once

#include "base/list.h"

struct table_link {
    struct table_link *next;
    uint64_t key;
};

struct table {
    struct table_link **buckets;
    size_t size, len;
};

void table_add(struct table *table, struct table_link *link, uint64_t key);
void table_remove(struct table *table, struct table_link *link);

/* The first link under `key`, and the one after `link` under the same key. */
struct table_link *table_first(const struct table *table, uint64_t key);
struct table_link *table_again(const struct table_link *link);

/* The link after `link` in no useful order; NULL starts and ends the tour. */
struct table_link *table_next(const struct table *table, const struct table_link *link);

#define table_find(table, key, type, member) link_entry(table_first(table, key), type, member)

/* The body may remove or free `var`, and must add nothing. */
#define table_each(var, table, type, member)                                                                 \
    for (type *var = link_entry(table_next(table, NULL), type, member), *var##_next;                         \
         var && (var##_next = link_entry(table_next(table, &var->member), type, member), true);              \
         var = var##_next)

/* An intrusive priority queue, least key first. A zeroed heap is empty, and a zeroed link is in none. */
#pragma once

#include "base/list.h"

struct heap_link {
    int64_t key;
    size_t position; /* from 1 */
};

struct heap {
    struct heap_link **links;
    size_t len, size;
};

void heap_add(struct heap *heap, struct heap_link *link, int64_t key);
void heap_remove(struct heap *heap, struct heap_link *link); /* does nothing if it is in none */

#define heap_first(heap, type, member) link_entry((heap)->len ? (heap)->links[0] : NULL, type, member)

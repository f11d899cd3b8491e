#include "base/heap.h"

#include <stdlib.h>

static void put(struct heap *heap, size_t at, struct heap_link *link)
{
    heap->links[at] = link;
    link->position = at + 1;
}

/* Put `link` where it belongs, starting from the hole at `at`. */
static void settle(struct heap *heap, size_t at, struct heap_link *link)
{
    for (; at > 0 && heap->links[(at - 1) / 2]->key > link->key; at = (at - 1) / 2)
        put(heap, at, heap->links[(at - 1) / 2]);
    for (size_t child; (child = 2 * at + 1) < heap->len; at = child) {
        child += child + 1 < heap->len && heap->links[child + 1]->key < heap->links[child]->key;
        if (heap->links[child]->key >= link->key)
            break;
        put(heap, at, heap->links[child]);
    }
    put(heap, at, link);
}

void heap_add(struct heap *heap, struct heap_link *link, int64_t key)
{
    if (heap->len == heap->size) {
        heap->size = 2 * heap->size + 16;
        heap->links = xrealloc(heap->links, heap->size * sizeof(struct heap_link *));
    }
    link->key = key;
    settle(heap, heap->len++, link);
}

void heap_remove(struct heap *heap, struct heap_link *link)
{
    if (!link->position)
        return;
    struct heap_link *last = heap->links[--heap->len];
    if (last != link)
        settle(heap, link->position - 1, last);
    link->position = 0;
    if (!heap->len) {
        free(heap->links);
        *heap = (struct heap){ 0 };
    }
}

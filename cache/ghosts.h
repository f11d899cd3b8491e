/* When absent chunks were last missed. A lossy table: where it is crowded, the oldest is forgotten. */
#pragma once

#include "base/util.h"

typedef uint32_t tick; /* the cache's coarse clock; 0 is before everything */

/* Zeroed, it is empty. */
struct ghosts {
    struct ghost *cells;
    size_t size;
};

/* Record a miss, in a table with room for about `capacity` chunks. */
void ghosts_note(struct ghosts *ghosts, uint64_t hash, tick now, size_t capacity);

/* The earlier of the last two misses, or 0. */
tick ghosts_second_last(const struct ghosts *ghosts, uint64_t hash);

void ghosts_free(struct ghosts *ghosts);

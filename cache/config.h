#pragma once

#include "base/clock.h"
#include "base/util.h"

#define CACHE_SIZE_MIN (16 * MIB)
#define CACHE_SIZE_MAX (GIB * 1024 * 60)
enum { CACHE_DIRS_MAX = 32 };

struct cache_config {
    const char *dirs[CACHE_DIRS_MAX];
    size_t dir_count;
    uint64_t size;       /* on all disks together; 0 for half of what is free or already ours */
    uint64_t free_floor; /* start no segment on a disk with less than this free */
    nanos ttl;           /* drop data unused for this long; 0 for never */
};

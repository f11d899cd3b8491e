#include "cluster/placement.h"

#include <endian.h>
#include <math.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

/* Evenly spread, and neither 0 nor 1. */
static double draw(uint64_t id, uint64_t item)
{
    uint64_t both[] = { htole64(id), htole64(item) };

    return ((double)(XXH3_64bits(both, sizeof both) >> 12) + 0.5) * 0x1p-52;
}

/* A race of exponential times, which each wins in proportion to its weight. */
size_t placement_owner(const struct contender *contenders, size_t count, uint64_t item)
{
    double best = INFINITY;
    size_t owner = 0;

    for (size_t i = 0; i < count; i++) {
        double chance = draw(contenders[i].id, item);
        if (chance >= best * contenders[i].weight) /* the logarithm is larger still, and slow */
            continue;
        double time = -log1p(-chance) / contenders[i].weight;
        if (time < best) {
            best = time;
            owner = i;
        }
    }
    return owner;
}

#include "cluster/placement.h"

#include <math.h>

/* Evenly spread, and neither 0 nor 1. Ids and items are random already, and this runs for every member and
 * every range, so SplitMix64's last step is all the mixing that there is. */
static inline double draw(uint64_t id, uint64_t item)
{
    uint64_t bits = id * 0x9e3779b97f4a7c15u + item;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return ((double)(int64_t)(bits >> 12) + 0.5) * 0x1p-52;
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

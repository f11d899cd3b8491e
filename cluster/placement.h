/* Who owns what: rendezvous hashing, weighted by the size of each member's cache.
 *
 * Every member draws a number for the item, and the best draw wins. So members agree without talking, and
 * one that comes or goes moves only the items that it wins. The function is part of the peer protocol. */
#pragma once

#include "base/util.h"

struct contender {
    uint64_t id;
    double weight; /* above 0 */
};

/* The index of the owner among `count` contenders, which is at least 1. Their order does not matter. */
size_t placement_owner(const struct contender *contenders, size_t count, uint64_t item);

/* cmocka with the headers that it needs first, and seeded chance for property tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The same sequence on every machine, for any seed. */
static inline uint64_t draw(uint64_t *seed)
{
    uint64_t bits = *seed += 0x9e3779b97f4a7c15u;

    bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93u;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93u;
    return bits ^ bits >> 32;
}

static inline uint32_t draw_below(uint64_t *seed, size_t limit)
{
    return (uint32_t)(draw(seed) % limit);
}

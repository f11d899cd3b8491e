/* Time, in signed nanoseconds everywhere. */
#pragma once

#include <stdint.h>
#include <time.h>

typedef int64_t nanos;

#define MILLISECOND ((nanos)1000000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define FOREVER (INT64_MAX / 4) /* still safe to add to a time */

static inline nanos timespec_nanos(struct timespec time)
{
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline nanos clock_read(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return timespec_nanos(time);
}

/* For durations and deadlines: never jumps. */
static inline nanos clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* Since 1970, for what is stored or shown. */
static inline nanos clock_wall(void)
{
    return clock_read(CLOCK_REALTIME);
}

static inline double nanos_seconds(nanos time)
{
    return (double)time / (double)SECOND;
}

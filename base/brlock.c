#include "base/brlock.h"

#include <stdatomic.h>

#include "base/cpus.h"
#include "base/util.h"

static pthread_mutex_t *own_lane(struct brlock *lock)
{
    static atomic_uint readers;
    static _Thread_local unsigned reader;

    if (!reader)
        reader = ++readers;
    return &lock->lanes[reader % lock->lane_count].mutex;
}

void brlock_init(struct brlock *lock)
{
    unsigned cpus = usable_cpus();

    lock->lane_count = MIN(cpus, BRLOCK_LANES);
    lock->depth = 0;
    for (unsigned i = 0; i < lock->lane_count; i++)
        pthread_mutex_init(&lock->lanes[i].mutex, NULL);
}

void brlock_read_begin(struct brlock *lock)
{
    pthread_mutex_lock(own_lane(lock));
}

void brlock_read_end(struct brlock *lock)
{
    pthread_mutex_unlock(own_lane(lock));
}

void brlock_write_begin(struct brlock *lock)
{
    if (lock->depth++ == 0)
        for (unsigned i = 0; i < lock->lane_count; i++)
            pthread_mutex_lock(&lock->lanes[i].mutex);
}

void brlock_write_end(struct brlock *lock)
{
    if (--lock->depth == 0)
        for (unsigned i = lock->lane_count; i-- > 0;)
            pthread_mutex_unlock(&lock->lanes[i].mutex);
}

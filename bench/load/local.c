/* Data sets through system calls: to lay out files for the peers, and to read a FUSE mount or a copy. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/load/job.h"

static pthread_mutex_t job_lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t *order;

static char *path_of(uint64_t file)
{
    char key[DATASET_KEY_SIZE];

    dataset_key(&job.set, file, key);
    return xasprintf("%s/%s", job.export, key);
}

static void check(int err, const char *path)
{
    if (err < 0)
        die("%s: %s", path, strerror(-err));
}

static void make_parent(const char *path)
{
    char *parent = xstrndup(path, (size_t)(strrchr(path, '/') - path));

    check(make_dirs(parent, 0755), parent);
    free(parent);
}

static void write_file(uint64_t file)
{
    char *path = path_of(file);

    if (file == 0 || (job.set.per_folder && file % job.set.per_folder == 0))
        make_parent(path);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);
    check(fd < 0 ? -errno : 0, path);
    for (uint64_t at = 0; at < job.set.size; at += job.block)
        check(pwrite_all(fd, dataset_bytes(&job.set, file, at), MIN(job.block, job.set.size - at), at), path);
    close(fd);
    free(path);
}

void run_local_write(void)
{
    job_start();
    for (; job.done < job.set.files; job.done++, job.bytes += job.set.size)
        write_file(job.done);
    job_report();
}

/* Returns the bytes read: all of them, unless time ran out. */
static uint64_t read_file(uint64_t file, char *block)
{
    char *path = path_of(file);
    int fd = open(path, O_RDONLY);
    struct stat status;
    uint64_t at = 0;

    if (fd < 0 || fstat(fd, &status) < 0)
        die("%s: %s", path, strerror(errno));
    if ((uint64_t)status.st_size != job.set.size)
        die("%s has the wrong size", path);
    do {
        size_t len = MIN(job.block, job.set.size - at);
        check(pread_all(fd, block, len, at), path);
        dataset_check(&job.set, file, at, block, len);
        at += len;
    } while (at < job.set.size && clock_now() < job.deadline);
    close(fd);
    free(path);
    return at;
}

static void *read_files(void *context UNUSED)
{
    char *block = xmalloc(job.block);
    uint64_t turn;

    pthread_mutex_lock(&job_lock);
    while (job_take(job.set.files, &turn)) {
        pthread_mutex_unlock(&job_lock);
        uint64_t len = read_file(order[turn], block);
        pthread_mutex_lock(&job_lock);
        job.bytes += len;
        job.done += len == job.set.size;
    }
    pthread_mutex_unlock(&job_lock);
    free(block);
    return NULL;
}

void run_local_read(void)
{
    pthread_t *threads = xcalloc(job.workers, sizeof *threads);

    order = job_order(job.set.files);
    job_start();
    for (uint64_t i = 0; i < job.workers; i++)
        if (pthread_create(&threads[i], NULL, read_files, NULL))
            die("cannot start a thread for a reader");
    for (uint64_t i = 0; i < job.workers; i++)
        pthread_join(threads[i], NULL);
    job_report();
    free(threads);
}

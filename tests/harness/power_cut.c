/* A library to preload. It keeps in the directory POWER_CUT_DISK what a power cut would leave: for each
 * file its bytes at its last sync, and for each directory its names at its last sync. Once that directory
 * has a file `armed`, it kills the process at the POWER_CUT_STEP-th start or end of a sync. While it
 * has a file `held`, writes to the journal wait. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

static void step(const char *disk)
{
    static atomic_long steps;
    const char *last = getenv("POWER_CUT_STEP");
    char armed[PATH_MAX];

    snprintf(armed, sizeof armed, "%s/armed", disk);
    if (last && access(armed, F_OK) == 0 && ++steps == strtol(last, NULL, 10))
        raise(SIGKILL);
}

static void copy_out(const char *path, int out)
{
    DIR *dir = opendir(path);

    if (dir) {
        for (const struct dirent *entry; (entry = readdir(dir));)
            dprintf(out, "%s\n", entry->d_name);
        closedir(dir);
        return;
    }
    int in = open(path, O_RDONLY | O_CLOEXEC);
    while (sendfile(out, in, NULL, 1 << 30) > 0)
        ;
    close(in);
}

/* Nothing is really synced, since the machine does not lose power. */
static int pretend_to_sync(int fd)
{
    const char *disk = getenv("POWER_CUT_DISK");
    char link[64], path[PATH_MAX] = "", draft[PATH_MAX], kept[2 * PATH_MAX];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (!disk || readlink(link, path, sizeof path - 1) < 0)
        abort();
    step(disk);
    snprintf(draft, sizeof draft, "%s/draft-%ld", disk, syscall(SYS_gettid));
    snprintf(kept, sizeof kept, "%s/%s", disk, strrchr(path, '/') + 1);
    int out = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    copy_out(link, out);
    close(out);
    rename(draft, kept);
    step(disk);
    return 0;
}

int fsync(int fd)
{
    return pretend_to_sync(fd);
}

int fdatasync(int fildes)
{
    return pretend_to_sync(fildes);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    char link[64], path[PATH_MAX] = "", held[PATH_MAX];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    snprintf(held, sizeof held, "%s/held", getenv("POWER_CUT_DISK"));
    while (access(held, F_OK) == 0 && readlink(link, path, sizeof path - 1) > 0 &&
           strstr(path, "/journal.db"))
        usleep(10000);
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}

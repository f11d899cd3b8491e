#include "volume/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool is_abandoned(const struct sockaddr_un *address)
{
    struct stat info;
    int fd = new_socket();
    bool abandoned = fd >= 0 && lstat(address->sun_path, &info) == 0 && S_ISSOCK(info.st_mode) &&
                     connect(fd, (const struct sockaddr *)address, sizeof *address) != 0 &&
                     errno == ECONNREFUSED;

    if (fd >= 0)
        close(fd);
    return abandoned;
}

static int make_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    char *parent = xstrndup(path, slash ? (size_t)(slash - path) : 0);
    int err = *parent ? make_dirs(parent, 0750) : 0;

    free(parent);
    return err;
}

static int listen_at(const struct sockaddr_un *address)
{
    int fd = new_socket();

    if (fd < 0)
        return -errno;
    if (bind(fd, (const struct sockaddr *)address, sizeof *address) == 0 &&
        chmod(address->sun_path, 0600) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int err = -errno;
    close(fd);
    return err;
}

int driver_socket_listen(const char *path, struct error *error)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    if (strlen(path) >= sizeof address.sun_path)
        return error_set(error, -ENAMETOOLONG, "%s is too long for a socket: use fewer than %zu bytes", path,
                         sizeof address.sun_path);
    memcpy(address.sun_path, path, strlen(path));
    if (is_abandoned(&address))
        unlink(path);

    int err = make_parent(path), fd = err ? err : listen_at(&address);
    if (fd == -EADDRINUSE)
        return error_set(error, fd, "%s is taken: stop the driver that listens there, or choose another",
                         path);
    return fd < 0 ? error_set(error, fd, "cannot listen on %s: %s", path, strerror(-fd)) : fd;
}

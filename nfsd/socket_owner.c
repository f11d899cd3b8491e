/* A socket that its process has closed lingers with no inode and shows as root's, so it counts as missing.
 * The sockets of the kernel's NFS client have an inode and belong to root. */
#include "nfsd/socket_owner.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"

/* One socket for the life of the process, so that a shortage of descriptors turns nobody away here. */
static struct {
    pthread_once_t once;
    pthread_mutex_t lock;
    int fd;
} diag = { PTHREAD_ONCE_INIT, PTHREAD_MUTEX_INITIALIZER, -1 };

static void copy_host(uint32_t out[4], const struct address *address)
{
    if (address->any.sa_family == AF_INET6)
        memcpy(out, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
    else
        out[0] = address->v4.sin_addr.s_addr;
}

static int diag_send(const struct address *from, const struct address *to)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        { .nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST },
        { .sdiag_family = from->any.sa_family,
          .sdiag_protocol = IPPROTO_TCP,
          .idiag_states = ~0u,
          .id = { .idiag_sport = htons(address_port(from)),
                  .idiag_dport = htons(address_port(to)),
                  .idiag_if = from->any.sa_family == AF_INET6 ? from->v6.sin6_scope_id : 0,
                  .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } },
    };

    copy_host(request.body.id.idiag_src, from);
    copy_host(request.body.id.idiag_dst, to);
    return send(diag.fd, &request, sizeof request, 0) < 0 ? -errno : 0;
}

/* The kernel has answered by the time that send returns. */
static int diag_receive(struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg socket;
            struct nlmsgerr error;
        };
    } reply;
    ssize_t len = recv(diag.fd, &reply, sizeof reply, MSG_DONTWAIT);

    if (len < 0)
        return -errno;
    if ((size_t)len >= NLMSG_LENGTH(sizeof reply.error) && reply.header.nlmsg_type == NLMSG_ERROR)
        return reply.error.error < 0 ? reply.error.error : -EPROTO;
    if ((size_t)len < NLMSG_LENGTH(sizeof reply.socket) || reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return -EPROTO;
    *found = reply.socket;
    return 0;
}

static int diag_ask(const struct address *from, const struct address *to, struct inet_diag_msg *found)
{
    pthread_mutex_lock(&diag.lock);
    int err = diag_send(from, to);
    err = err ? err : diag_receive(found);
    pthread_mutex_unlock(&diag.lock);
    return err;
}

/* A kernel without the TCP part of sock_diag finds nothing, so look for a socket that is known to exist. */
static int diag_try(void)
{
    struct address own = { .v4 = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
    struct inet_diag_msg found;
    int fd = address_bind(&own, SOCK_STREAM);

    if (fd < 0)
        return fd;
    int err = listen(fd, 1) < 0 ? -errno : diag_ask(&own, &own, &found);
    close(fd);
    return err;
}

static void diag_open(void)
{
    diag.fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    int err = diag.fd < 0 ? -errno : diag_try();
    if (!err)
        return;
    if (diag.fd >= 0)
        close(diag.fd);
    diag.fd = -1;
    log_info("sock_diag is unavailable (%s), so local clients are looked up in /proc/net/tcp; "
             "one that is not found there needs --allow",
             strerror(-err));
}

/* The kernel prints an address as the 32-bit words that hold it, then the port. */
static bool column_is(const char *column, const struct address *address)
{
    struct in6_addr host = address_mapped(address);
    const uint32_t *words = host.s6_addr32;
    char text[sizeof host * 2 + sizeof ":FFFF"];

    snprintf(text, sizeof text, "%08X%08X%08X%08X:%04hX", words[0], words[1], words[2], words[3],
             address_port(address));
    return strcmp(column, text) == 0 || (IN6_IS_ADDR_V4MAPPED(&host) && strcmp(column, text + 24) == 0);
}

static int search_table(const char *path, const struct address *from, const struct address *to, uid_t *owner)
{
    char row[512], local[48], remote[48], uid[16], inode[24];
    FILE *table = fopen(path, "re");
    int err = -ENOENT;

    if (!table)
        return -errno;
    while (err && fgets(row, sizeof row, table)) {
        if (sscanf(row, "%*s %47s %47s %*s %*s %*s %*s %15s %*s %23s", local, remote, uid, inode) == 4 &&
            column_is(local, from) && column_is(remote, to) && strcmp(inode, "0") != 0) {
            *owner = (uid_t)strtoul(uid, NULL, 10);
            err = 0;
        }
    }
    fclose(table);
    return err;
}

int socket_owner_from_proc(const struct address *from, const struct address *to, uid_t *owner)
{
    /* The tables are long, and not worth reading for a peer that is elsewhere. */
    if (!address_is_loopback(from) && !address_same_host(from, to))
        return -ENOENT;
    if (search_table("/proc/net/tcp", from, to, owner) == 0)
        return 0;
    return search_table("/proc/net/tcp6", from, to, owner);
}

int socket_owner(const struct address *from, const struct address *to, uid_t *owner)
{
    struct address plain_from = address_unmapped(from), plain_to = address_unmapped(to);
    struct inet_diag_msg found = { 0 };

    pthread_once(&diag.once, diag_open);
    if (diag.fd < 0)
        return socket_owner_from_proc(from, to, owner);
    int err = diag_ask(&plain_from, &plain_to, &found);
    if (err)
        return err;
    /* Where no connection matches, the kernel offers whatever listens on the peer's port. */
    if (found.idiag_state == TCP_LISTEN || found.idiag_inode == 0)
        return -ENOENT;
    *owner = found.idiag_uid;
    return 0;
}

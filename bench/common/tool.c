#include "bench/common/tool.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

void die(const char *format, ...)
{
    va_list args;

    fprintf(stderr, "%s: ", program_invocation_short_name);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    _exit(1);
}

uint64_t parse_number(const char *text)
{
    size_t digits = strspn(text, "0123456789");

    if (digits == 0 || digits > 18 || text[digits])
        die("'%s' is not a whole number of at most 18 digits", text);
    return strtoull(text, NULL, 10);
}

void sleep_until(nanos time)
{
    struct timespec until = { .tv_sec = time / SECOND, .tv_nsec = time % SECOND };

    while (clock_now() < time)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static int open_socket(uint16_t port, struct sockaddr_in *address)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

    if (fd < 0)
        die("cannot open a socket: %s", strerror(errno));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    signal(SIGPIPE, SIG_IGN);
    *address = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
    address->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return fd;
}

int connect_loopback(uint16_t port)
{
    struct sockaddr_in address;
    int fd = open_socket(port, &address);

    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        die("cannot connect to port %u: %s", port, strerror(errno));
    return fd;
}

static struct {
    int listener;
    void (*serve)(int fd);
    _Atomic unsigned idle; /* threads in accept */
} service;

/* Threads are used again: s5cmd opens a connection for almost every request, and must not pay for one. */
static _Noreturn void *accept_forever(void *context UNUSED)
{
    pthread_t spare;

    for (;;) {
        service.idle++;
        int fd = accept(service.listener, NULL, NULL);
        if (fd < 0)
            die("cannot accept a connection: %s", strerror(errno));
        if (--service.idle == 0 && pthread_create(&spare, NULL, accept_forever, NULL))
            die("cannot start a thread for a connection");
        service.serve(fd);
        close(fd);
    }
}

void serve_loopback(uint16_t port, void (*serve)(int fd))
{
    struct sockaddr_in address;

    service.listener = open_socket(port, &address);
    service.serve = serve;
    if (bind(service.listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(service.listener, SOMAXCONN) < 0)
        die("cannot listen on port %u: %s", port, strerror(errno));
    accept_forever(NULL);
}

bool send_all(int fd, const void *bytes, size_t len, int flags)
{
    for (size_t done = 0; done < len;) {
        ssize_t sent = send(fd, (const char *)bytes + done, len - done, flags);
        if (sent <= 0)
            return false;
        done += (size_t)sent;
    }
    return true;
}

bool sendfile_all(int fd, int file, uint64_t offset, size_t len)
{
    for (off_t at = (off_t)offset, end = at + (off_t)len; at < end;)
        if (sendfile(fd, file, &at, (size_t)(end - at)) <= 0)
            return false;
    return true;
}

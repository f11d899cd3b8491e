/* What the benchmark's programs share. A measurement that went wrong is worthless, so they stop at once. */
#pragma once

#include "base/clock.h"
#include "base/util.h"

_Noreturn void die(const char *format, ...) PRINTF_LIKE(1, 2);

/* A whole decimal number, or death. */
uint64_t parse_number(const char *text);

void sleep_until(nanos time);

int connect_loopback(uint16_t port);

/* Run serve(fd) on a thread of its own for each connection, and close the socket after it. */
_Noreturn void serve_loopback(uint16_t port, void (*serve)(int fd));

/* These block until all is sent, and are false if the peer has gone. */
bool send_all(int fd, const void *bytes, size_t len, int flags);
bool sendfile_all(int fd, int file, uint64_t offset, size_t len);

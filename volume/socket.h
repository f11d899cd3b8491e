/* The Unix sockets on which drivers take their orders. */
#pragma once

#include "base/error.h"

/* A listening, non-blocking socket that only this user can reach, or a negative errno. Makes the directory,
 * and replaces a socket that nobody listens on. The caller unlinks `path` when it is done. */
int driver_socket_listen(const char *path, struct error *error);

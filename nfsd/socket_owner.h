/* Who owns the other end of a TCP connection within this machine. Any thread may ask. */
#pragma once

#include "base/address.h"

/* The owner of the open socket that is bound to `from` and connected to `to`. Returns -ENOENT if there is
 * none, as for a peer on another machine or one that has closed its socket. */
int socket_owner(const struct address *from, const struct address *to, uid_t *owner);

/* The same from the tables in /proc, which socket_owner reads where the kernel offers no sock_diag. */
int socket_owner_from_proc(const struct address *from, const struct address *to, uid_t *owner);

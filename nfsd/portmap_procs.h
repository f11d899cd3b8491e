/* What the portmapper answers, without its sockets. The map is fixed: nobody can add to it, and no call is
 * forwarded. Any thread. */
#pragma once

#include "nfsd/rpc.h"

enum {
    PORTMAP_DATAGRAM_MAX = 2048, /* of a call */
    PORTMAP_UDP_REPLY_MAX = 80,  /* and the shortest call that gets this much is 60 bytes long */
};

/* The programs on the NFS port. */
extern const struct served_program {
    uint32_t number, version;
    const char *name;
} served_programs[3];

struct port_map {
    struct address own, served;

    /* A client says that it has started afresh. */
    void (*rebooted)(struct port_map *map, const struct address *peer, const char *name, int32_t state);
};

/* For a TCP service whose context is a struct port_map. */
extern const struct rpc_program *const portmap_programs[];

/* Answer a datagram that `peer` sent to `local`. Returns the length of the reply, or 0 for none. */
size_t portmap_answer_datagram(struct port_map *map, const struct address *peer, const struct address *local,
                               char *call, size_t len, char reply[PORTMAP_UDP_REPLY_MAX]);

/* The portmapper, through which a client that was given no ports finds ours. */
#pragma once

#include "base/address.h"

struct nfsd;
struct portmap;

/* Answer at `where`, over TCP and UDP, that NFS, MOUNT and NLM are at `served`. If rpcbind has that place,
 * register there instead. If neither can be done, log a notice and return NULL. Call from nfsd_start. */
struct portmap *portmap_start(struct nfsd *nfsd, const struct address *where, const struct address *served);

/* Stop or unregister. Call when the connections are gone, and before nlm_close. *portmap may be NULL. */
void portmap_stop(struct portmap **portmap);

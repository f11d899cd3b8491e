#include "nfsd/portmap_procs.h"

#include <stdio.h>
#include <string.h>

#include "xdr/mount3.h"
#include "xdr/nfs3.h"
#include "xdr/nlm4.h"
#include "xdr/portmap.h"

enum { OLDEST_VERSION = 2, NEWEST_VERSION = 4, ENTRIES_MAX = 10, DUMP_MAX = 2048 };

const struct served_program served_programs[] = {
    { NFS_PROGRAM, NFS_V3, "NFS" },
    { MOUNT_PROGRAM, MOUNT_V3, "MOUNT" },
    { NLM_PROGRAM, NLM_V4, "NLM" },
};

struct entry {
    uint32_t program, version, protocol;
    const struct address *address;
};

/* One call, from either transport. */
struct query {
    struct port_map *map;
    const struct rpc_header *header;
    const struct address *peer, *local;
    uint32_t protocol;
    XDR *in, *out;
};

static size_t list_entries(const struct query *query, struct entry entries[ENTRIES_MAX])
{
    const struct port_map *map = query->map;
    size_t count = 0;

    for (uint32_t version = NEWEST_VERSION; version >= OLDEST_VERSION; version--) {
        entries[count++] = (struct entry){ BINDER_PROGRAM, version, IPPROTO_TCP, &map->own };
        entries[count++] = (struct entry){ BINDER_PROGRAM, version, IPPROTO_UDP, &map->own };
    }
    for (const struct served_program *row = served_programs;
         row < served_programs + ARRAY_LEN(served_programs); row++)
        entries[count++] = (struct entry){ row->number, row->version, IPPROTO_TCP, &map->served };
    /* We only hear of reboots. A mount on this machine must not take that for a statd of its own. */
    if (!address_is_loopback(query->peer))
        entries[count++] = (struct entry){ STATUS_PROGRAM, STATUS_V1, IPPROTO_UDP, &map->own };
    return count;
}

/* Unless the query is `exact`, any version will do: the program itself then says which it has. */
static const struct address *find(const struct query *query, struct entry wanted, bool exact)
{
    struct entry entries[ENTRIES_MAX];
    size_t count = list_entries(query, entries);

    for (size_t i = 0; i < count; i++)
        if (entries[i].program == wanted.program && entries[i].protocol == wanted.protocol &&
            (!exact || entries[i].version == wanted.version))
            return entries[i].address;
    return NULL;
}

/* Where this caller reaches `address`. */
static struct address as_reached(const struct query *query, const struct address *address)
{
    struct address reached = address_unmapped(address_is_any(address) ? query->local : address);

    address_set_port(&reached, address_port(address));
    return reached;
}

static char *universal_text(const struct address *address, char out[BINDER_TEXT_MAX])
{
    char host[INET6_ADDRSTRLEN];
    unsigned port = address_port(address);

    snprintf(out, BINDER_TEXT_MAX, "%s.%u.%u", address_host(address, host), port >> 8, port & 0xff);
    return out;
}

static enum accept_stat get_port(const struct query *query)
{
    port_mapping wanted;

    if (!xdr_port_mapping(query->in, &wanted))
        return GARBAGE_ARGS;
    const struct address *found =
        find(query, (struct entry){ wanted.prog, wanted.vers, wanted.prot, NULL }, false);
    uint32_t port = found ? address_port(found) : 0;
    xdr_uint32_t(query->out, &port);
    return SUCCESS;
}

static uint32_t netid_protocol(const struct query *query, const char *netid)
{
    if (strcmp(netid, "tcp") == 0 || strcmp(netid, "tcp6") == 0)
        return IPPROTO_TCP;
    if (strcmp(netid, "udp") == 0 || strcmp(netid, "udp6") == 0)
        return IPPROTO_UDP;
    return *netid ? 0 : query->protocol;
}

static enum accept_stat get_address(const struct query *query, bool exact)
{
    char netid[BINDER_TEXT_MAX + 1], ignored[BINDER_TEXT_MAX + 1], text[BINDER_TEXT_MAX] = "";
    address_mapping wanted = { .netid = netid, .addr = ignored, .owner = ignored };

    if (!xdr_address_mapping(query->in, &wanted))
        return GARBAGE_ARGS;
    const struct address *found =
        find(query, (struct entry){ wanted.prog, wanted.vers, netid_protocol(query, netid), NULL }, exact);
    if (found) {
        struct address reached = as_reached(query, found);
        universal_text(&reached, text);
    }
    xdr_universal_address(query->out, &(char *){ text });
    return SUCCESS;
}

static void dump_entry(const struct query *query, const struct entry *entry)
{
    struct address reached = as_reached(query, entry->address);
    char netid[sizeof "tcp6"], text[BINDER_TEXT_MAX];

    snprintf(netid, sizeof netid, "%s%s", entry->protocol == IPPROTO_TCP ? "tcp" : "udp",
             reached.any.sa_family == AF_INET6 ? "6" : "");
    port_mapping old = { entry->program, entry->version, entry->protocol, address_port(&reached) };
    address_mapping new = { entry->program, entry->version, netid, universal_text(&reached, text),
                            "bucketnfs" };
    if (query->header->version == OLDEST_VERSION)
        xdr_port_mapping(query->out, &old);
    else
        xdr_address_mapping(query->out, &new);
}

static enum accept_stat dump(const struct query *query)
{
    struct entry entries[ENTRIES_MAX];
    size_t count = list_entries(query, entries);

    /* A forged datagram would aim this long reply at somebody else. */
    if (query->protocol == IPPROTO_UDP)
        return PROC_UNAVAIL;
    for (size_t i = 0; i < count; i++) {
        xdr_bool(query->out, &(bool_t){ TRUE });
        dump_entry(query, &entries[i]);
    }
    xdr_bool(query->out, &(bool_t){ FALSE });
    return SUCCESS;
}

static enum accept_stat run_binder(const struct query *query)
{
    uint32_t version = query->header->version;

    switch (query->header->procedure) {
    case BINDER_NULL:
        return SUCCESS;
    case BINDER_SET:
    case BINDER_UNSET:
        xdr_bool(query->out, &(bool_t){ FALSE });
        return SUCCESS;
    case BINDER_GET:
        return version == OLDEST_VERSION ? get_port(query) : get_address(query, false);
    case BINDER_GET_VERSION:
        return version == NEWEST_VERSION ? get_address(query, true) : PROC_UNAVAIL;
    case BINDER_DUMP:
        return dump(query);
    default:
        return PROC_UNAVAIL;
    }
}

static enum accept_stat run_status(const struct query *query)
{
    char name[NLM_TEXT_MAX + 1];
    status_change change = { .mon_name = name };

    if (query->header->procedure != STATUS_NOTIFY)
        return query->header->procedure == NULLPROC ? SUCCESS : PROC_UNAVAIL;
    if (!xdr_status_change(query->in, &change))
        return GARBAGE_ARGS;
    query->map->rebooted(query->map, query->peer, name, change.state);
    return SUCCESS;
}

static void answer_stream(struct rpc_call *call)
{
    XDR in, out;
    struct query query = {
        call->service->context, &call->header, &call->peer->address, &call->local, IPPROTO_TCP, &in, &out
    };

    xdrmem_create(&in, (char *)call->rest, (u_int)call->rest_len, XDR_DECODE);
    xdrmem_create(&out, buf_reserve(&call->body, DUMP_MAX), DUMP_MAX, XDR_ENCODE);
    enum accept_stat status = run_binder(&query);
    call->body.len = xdr_getpos(&out);
    if (status == SUCCESS)
        rpc_reply(call, NULL, NULL);
    else
        rpc_reply_error(call, status);
}

static const struct rpc_proc procs[] = {
    [BINDER_NULL] = { .name = "NULL", .run = rpc_null },
    [BINDER_SET] = { .name = "SET", .run = answer_stream },
    [BINDER_UNSET] = { .name = "UNSET", .run = answer_stream },
    [BINDER_GET] = { .name = "GETADDR", .run = answer_stream },
    [BINDER_DUMP] = { .name = "DUMP", .run = answer_stream },
    [BINDER_GET_VERSION] = { .name = "GETVERSADDR", .run = answer_stream },
};

static const struct rpc_program versions[] = {
    { BINDER_PROGRAM, 2, procs, ARRAY_LEN(procs) },
    { BINDER_PROGRAM, 3, procs, ARRAY_LEN(procs) },
    { BINDER_PROGRAM, 4, procs, ARRAY_LEN(procs) },
};

const struct rpc_program *const portmap_programs[] = { &versions[0], &versions[1], &versions[2], NULL };

static void answer_datagram(const struct query *query)
{
    const struct rpc_header *header = query->header;
    bool binder = header->program == BINDER_PROGRAM;
    uint32_t oldest = binder ? OLDEST_VERSION : STATUS_V1, newest = binder ? NEWEST_VERSION : STATUS_V1;

    if (!binder && header->program != STATUS_PROGRAM) {
        rpc_encode_accepted(query->out, header->xid, PROG_UNAVAIL);
    } else if (header->version < oldest || header->version > newest) {
        rpc_encode_mismatch(query->out, header->xid, oldest, newest);
    } else {
        rpc_encode_accepted(query->out, header->xid, SUCCESS);
        enum accept_stat status = binder ? run_binder(query) : run_status(query);
        if (status != SUCCESS && xdr_setpos(query->out, 0))
            rpc_encode_accepted(query->out, header->xid, status);
    }
}

size_t portmap_answer_datagram(struct port_map *map, const struct address *peer, const struct address *local,
                               char *call, size_t len, char reply[PORTMAP_UDP_REPLY_MAX])
{
    struct rpc_header header;
    XDR in, out;

    xdrmem_create(&in, call, (u_int)len, XDR_DECODE);
    xdrmem_create(&out, reply, PORTMAP_UDP_REPLY_MAX, XDR_ENCODE);
    if (rpc_decode_call(&in, &header) != RPC_HEADER_OK)
        return 0;
    /* This one is broadcast, and only those who forward it may answer. */
    if (header.program == BINDER_PROGRAM && header.procedure == BINDER_CALLIT)
        return 0;
    answer_datagram(&(struct query){ map, &header, peer, local, IPPROTO_UDP, &in, &out });
    return xdr_getpos(&out);
}

/* The headers of ONC RPC messages (RFC 5531). */
#pragma once

#include <rpc/rpc.h>

#include "base/util.h"

/* The generated codec of a type, as a value. */
#define XDR_CODEC(type) ((xdrproc_t)(void (*)(void))xdr_##type)

enum { RPC_GROUPS_MAX = 16, RPC_REPLY_HEADER_MAX = 32 };

struct rpc_header {
    uint32_t xid, program, version, procedure;
    bool has_user; /* AUTH_SYS; AUTH_NONE has none */
    uint32_t uid, gid, group_count, groups[RPC_GROUPS_MAX];
};

enum rpc_verdict {
    RPC_HEADER_OK,
    RPC_HEADER_GARBAGE, /* not a call, so there is nobody to answer */
    RPC_HEADER_BAD_VERSION,
    RPC_HEADER_BAD_CREDENTIAL,
};

/* Leaves `xdr` at the arguments. */
enum rpc_verdict rpc_decode_call(XDR *xdr, struct rpc_header *header);

/* Each writes at most RPC_REPLY_HEADER_MAX bytes. */
bool rpc_encode_accepted(XDR *xdr, uint32_t xid, enum accept_stat status);
bool rpc_encode_mismatch(XDR *xdr, uint32_t xid, uint32_t low_version, uint32_t high_version);
bool rpc_encode_denied(XDR *xdr, uint32_t xid, enum rpc_verdict verdict);

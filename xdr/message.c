#include "xdr/message.h"

enum { MACHINE_NAME_MAX = 255 };

static bool decode_user(char *body, unsigned len, struct rpc_header *header)
{
    char name[MACHINE_NAME_MAX];
    uint32_t stamp, name_len;
    XDR xdr;

    xdrmem_create(&xdr, body, len, XDR_DECODE);
    bool ok = xdr_uint32_t(&xdr, &stamp) && xdr_uint32_t(&xdr, &name_len) && name_len <= sizeof name &&
              xdr_opaque(&xdr, name, name_len) && xdr_uint32_t(&xdr, &header->uid) &&
              xdr_uint32_t(&xdr, &header->gid) && xdr_uint32_t(&xdr, &header->group_count) &&
              header->group_count <= RPC_GROUPS_MAX;
    for (uint32_t i = 0; ok && i < header->group_count; i++)
        ok = xdr_uint32_t(&xdr, &header->groups[i]);
    return ok;
}

enum rpc_verdict rpc_decode_call(XDR *xdr, struct rpc_header *header)
{
    _Alignas(uint32_t) char credential_body[MAX_AUTH_BYTES], verifier_body[MAX_AUTH_BYTES];
    struct opaque_auth credential = { .oa_base = credential_body }, verifier = { .oa_base = verifier_body };
    uint32_t direction, rpc_version;

    *header = (struct rpc_header){ 0 };
    if (!xdr_uint32_t(xdr, &header->xid) || !xdr_uint32_t(xdr, &direction) || direction != CALL ||
        !xdr_uint32_t(xdr, &rpc_version))
        return RPC_HEADER_GARBAGE;
    if (rpc_version != RPC_MSG_VERSION)
        return RPC_HEADER_BAD_VERSION;
    if (!xdr_uint32_t(xdr, &header->program) || !xdr_uint32_t(xdr, &header->version) ||
        !xdr_uint32_t(xdr, &header->procedure))
        return RPC_HEADER_GARBAGE;
    if (!xdr_opaque_auth(xdr, &credential) || !xdr_opaque_auth(xdr, &verifier))
        return RPC_HEADER_BAD_CREDENTIAL;

    header->has_user = credential.oa_flavor == AUTH_SYS;
    bool known = header->has_user ? decode_user(credential_body, credential.oa_length, header)
                                  : credential.oa_flavor == AUTH_NONE;
    return known ? RPC_HEADER_OK : RPC_HEADER_BAD_CREDENTIAL;
}

static bool encode_words(XDR *xdr, uint32_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!xdr_uint32_t(xdr, &words[i]))
            return false;
    return true;
}

bool rpc_encode_accepted(XDR *xdr, uint32_t xid, enum accept_stat status)
{
    uint32_t words[] = { xid, REPLY, MSG_ACCEPTED, AUTH_NONE, 0, status };
    return encode_words(xdr, words, ARRAY_LEN(words));
}

bool rpc_encode_mismatch(XDR *xdr, uint32_t xid, uint32_t low_version, uint32_t high_version)
{
    uint32_t range[] = { low_version, high_version };
    return rpc_encode_accepted(xdr, xid, PROG_MISMATCH) && encode_words(xdr, range, ARRAY_LEN(range));
}

bool rpc_encode_denied(XDR *xdr, uint32_t xid, enum rpc_verdict verdict)
{
    uint32_t version[] = { xid, REPLY, MSG_DENIED, RPC_MISMATCH, RPC_MSG_VERSION, RPC_MSG_VERSION };
    uint32_t credential[] = { xid, REPLY, MSG_DENIED, AUTH_ERROR, AUTH_BADCRED };

    return verdict == RPC_HEADER_BAD_VERSION ? encode_words(xdr, version, ARRAY_LEN(version))
                                             : encode_words(xdr, credential, ARRAY_LEN(credential));
}

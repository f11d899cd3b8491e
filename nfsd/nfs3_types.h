/* Between the file system's values and those of NFSv3. */
#pragma once

#include "nfsd/rpc.h"
#include "xdr/nfs3.h"

nfsstat3 nfs3_status(int err);

/* These take the fsid from the call's handle. */
fattr3 nfs3_fattr(const struct rpc_call *call, const struct fs_attr *attr);
post_op_attr nfs3_post_op(const struct rpc_call *call, const struct fs_attr *attr);
wcc_data nfs3_wcc(const struct rpc_call *call, const struct fs_attr *before, const struct fs_attr *after);

/* The status and the attributes of the call's own file, with which most results begin. */
attr3res nfs3_attr_result(const struct rpc_call *call);
wcc3res nfs3_wcc_result(const struct rpc_call *call);

nfs_fh3 nfs3_fh(const struct fs_handle *handle); /* borrows the bytes */
struct fs_handle nfs3_handle(const nfs_fh3 *fh);
nanos nfs3_nanos(nfstime3 time);
struct fs_change nfs3_change(const sattr3 *attributes);

/* Decoded text as a string, which lives as long as the text. One with a NUL in it gives "", which the
 * file system refuses as a name and as a link's target. */
const char *nfs3_string(text3 *text);

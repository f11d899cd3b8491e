/* The server's insides, shared by the files of this folder. */
#pragma once

#include <stdatomic.h>

#include "nfsd/exports.h"
#include "nfsd/nfsd.h"
#include "nfsd/rpc.h"

struct nfsd {
    struct fs *fs;
    struct nfsd_config config;
    struct exports exports;
    struct nlm *nlm;
    struct portmap *portmap;

    int bound_fd; /* until nfsd_start */
    struct loop *acceptor;
    struct list listeners;
    struct shift **shifts;
    unsigned shift_count;
};

extern const struct rpc_program nfs3_program, mount3_program;

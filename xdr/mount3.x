/* MOUNT version 3 (RFC 1813, appendix I). Lists are given as single items: callers encode them in a loop. */

const MOUNT_PROGRAM = 100005;
const MOUNT_V3 = 3;
const MNTPATHLEN = 1024;
const FHSIZE3 = 64;

enum mountproc3 {
    MOUNTPROC3_NULL = 0,
    MOUNTPROC3_MNT = 1,
    MOUNTPROC3_DUMP = 2,
    MOUNTPROC3_UMNT = 3,
    MOUNTPROC3_UMNTALL = 4,
    MOUNTPROC3_EXPORT = 5
};

enum mountstat3 {
    MNT3_OK = 0,
    MNT3ERR_NOENT = 2,
    MNT3ERR_IO = 5,
    MNT3ERR_ACCES = 13,
    MNT3ERR_NOTDIR = 20,
    MNT3ERR_INVAL = 22,
    MNT3ERR_NAMETOOLONG = 63
};

/* Opaque, not a string, so that a NUL inside it can be seen. */
typedef opaque dirpath<MNTPATHLEN>;

struct mountres3_ok {
    opaque fhandle<FHSIZE3>;
    int auth_flavors<2>;
};

union mountres3 switch (mountstat3 fhs_status) {
case MNT3_OK:
    mountres3_ok mountinfo;
default:
    void;
};

struct exportnode {
    bool follows;
    string ex_dir<MNTPATHLEN>;
    bool has_groups;
};

/* The portmapper and its successor rpcbind (RFC 1833), and the one call of the status monitor that a lock
 * server hears. The names differ from the RFC's because libtirpc's headers declare those. */

const BINDER_PROGRAM = 100000;
const STATUS_PROGRAM = 100024;
const STATUS_V1 = 1;
const STATUS_NOTIFY = 6;
const BINDER_TEXT_MAX = 128;

enum binder_proc {
    BINDER_NULL = 0,
    BINDER_SET = 1,
    BINDER_UNSET = 2,
    BINDER_GET = 3,
    BINDER_DUMP = 4,
    BINDER_CALLIT = 5,
    BINDER_GET_VERSION = 9
};

/* Version 2. */
struct port_mapping {
    unsigned int prog;
    unsigned int vers;
    unsigned int prot;
    unsigned int port;
};

/* Versions 3 and 4. */
struct address_mapping {
    unsigned int prog;
    unsigned int vers;
    string netid<BINDER_TEXT_MAX>;
    string addr<BINDER_TEXT_MAX>;
    string owner<BINDER_TEXT_MAX>;
};

typedef string universal_address<BINDER_TEXT_MAX>;

struct status_change {
    string mon_name<1024>;
    int state;
};

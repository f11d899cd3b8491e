/* The network lock manager, version 4 (RFC 1813, appendix II), without DOS shares. The arguments of CANCEL,
 * UNLOCK and FREE_ALL are parts of LOCK's, and are decoded into those. */

const NLM_PROGRAM = 100021;
const NLM_V4 = 4;
const NLM_TEXT_MAX = 1024;

enum nlmproc4 {
    NLMPROC4_NULL = 0,
    NLMPROC4_TEST = 1,
    NLMPROC4_LOCK = 2,
    NLMPROC4_CANCEL = 3,
    NLMPROC4_UNLOCK = 4,
    NLMPROC4_GRANTED = 5,
    NLMPROC4_TEST_MSG = 6,
    NLMPROC4_LOCK_MSG = 7,
    NLMPROC4_CANCEL_MSG = 8,
    NLMPROC4_UNLOCK_MSG = 9,
    NLMPROC4_TEST_RES = 11,
    NLMPROC4_NM_LOCK = 22,
    NLMPROC4_FREE_ALL = 23
};

enum nlm4_stats {
    NLM4_GRANTED = 0,
    NLM4_DENIED = 1,
    NLM4_DENIED_NOLOCKS = 2,
    NLM4_BLOCKED = 3,
    NLM4_DENIED_GRACE_PERIOD = 4,
    NLM4_DEADLCK = 5,
    NLM4_ROFS = 6,
    NLM4_STALE_FH = 7,
    NLM4_FBIG = 8,
    NLM4_FAILED = 9
};

typedef opaque nlm4_bytes<NLM_TEXT_MAX>;

struct nlm4_lock {
    string caller_name<NLM_TEXT_MAX>;
    nlm4_bytes fh;
    nlm4_bytes oh;
    int svid;
    unsigned hyper l_offset;
    unsigned hyper l_len;
};

/* Also the arguments of GRANTED. */
struct nlm4_testargs {
    nlm4_bytes cookie;
    bool exclusive;
    nlm4_lock alock;
};

struct nlm4_lockargs {
    nlm4_bytes cookie;
    bool block;
    bool exclusive;
    nlm4_lock alock;
    bool reclaim;
    int state;
};

struct nlm4_res {
    nlm4_bytes cookie;
    nlm4_stats stat;
};

struct nlm4_holder {
    bool exclusive;
    int svid;
    nlm4_bytes oh;
    unsigned hyper l_offset;
    unsigned hyper l_len;
};

union nlm4_testrply switch (nlm4_stats stat) {
case NLM4_DENIED:
    nlm4_holder holder;
default:
    void;
};

struct nlm4_testres {
    nlm4_bytes cookie;
    nlm4_testrply test_stat;
};

/* An RPC client on one thread, with any number of calls in flight over a few connections. */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "bench/common/wire.h"

struct connection;

/* One synchronous caller, like a process on a mount: it has at most one call in flight. */
struct caller {
    struct connection *connection;
    uint32_t xid;
    void (*then)(struct caller *caller);

    struct wire args;
    const char *payload; /* follows the arguments; borrowed until the reply */
    size_t payload_len;

    uint32_t status;   /* the result's first word */
    struct wire reply; /* the rest of it; valid until the caller returns to rpc_run */

    bool in_flight;
    nanos wake_at;
    void (*wake)(struct caller *caller);
    struct link sleeping;
    char request[1536];
};

struct connection *rpc_connect(uint16_t port);

/* The caller must stay where it is from now on. */
void rpc_attach(struct caller *caller, struct connection *connection);

/* Start a call of version 3, and return the place for its arguments. */
struct wire *rpc_begin(struct caller *caller, uint32_t program, uint32_t procedure);

/* Send the call. then(caller) runs inside rpc_run with the reply, after any retries on JUKEBOX. */
void rpc_send(struct caller *caller, void (*then)(struct caller *caller));

/* Send the call and wait for its reply. No other caller may be busy. */
void rpc_wait(struct caller *caller);

void rpc_sleep(struct caller *caller, nanos until, void (*wake)(struct caller *caller));

/* Return when no caller is waiting or asleep. */
void rpc_run(void);

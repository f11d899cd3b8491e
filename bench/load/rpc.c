#include "bench/load/rpc.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CONNECTIONS 64
#define MAX_CALLERS 4096 /* an XID's remainder is its caller's number */
#define MAX_RECORD (2 * MAX_TRANSFER)
#define BATCH (128 * KIB)
#define PATIENCE (120 * SECOND)
#define JUKEBOX 10008
#define JUKEBOX_DELAY (5 * SECOND) /* as in Linux */

struct connection {
    int fd;
    struct buf out;
    size_t have;
    char *in;
};

static struct connection connections[MAX_CONNECTIONS];
static struct pollfd polls[MAX_CONNECTIONS];
static struct caller *callers[MAX_CALLERS];
static size_t connection_count, caller_count, in_flight;
static struct list sleepers; /* soonest first */

struct connection *rpc_connect(uint16_t port)
{
    if (connection_count == MAX_CONNECTIONS)
        die("at most %d connections are possible", MAX_CONNECTIONS);
    struct connection *connection = &connections[connection_count];
    connection->fd = connect_loopback(port);
    connection->in = xmalloc(MAX_RECORD + 2 * BATCH);
    polls[connection_count++] = (struct pollfd){ .fd = connection->fd, .events = POLLIN };
    return connection;
}

void rpc_attach(struct caller *caller, struct connection *connection)
{
    if (caller_count == MAX_CALLERS)
        die("at most %d callers are possible", MAX_CALLERS);
    caller->connection = connection;
    /* A random start keeps a server's reply cache from taking us for an earlier run. */
    caller->xid = (uint32_t)(random_u64() * MAX_CALLERS + caller_count);
    callers[caller_count++] = caller;
}

static void put_credential(struct wire *args)
{
    static uint32_t uid, gid;
    static bool known;

    if (!known) {
        uid = getuid();
        gid = getgid();
        known = true;
    }
    put32(args, 1); /* AUTH_SYS */
    put32(args, 28);
    put32(args, 0);
    put_opaque(args, "bench", 5);
    put32(args, uid);
    put32(args, gid);
    put_zeros(args, 3); /* no more groups, and an empty verifier */
}

struct wire *rpc_begin(struct caller *caller, uint32_t program, uint32_t procedure)
{
    struct wire *args = &caller->args;

    *args = (struct wire){ caller->request, caller->request + sizeof caller->request };
    caller->payload_len = 0;
    put_zeros(args, 3); /* the record mark, the XID, "a call" */
    put32(args, 2);
    put32(args, program);
    put32(args, 3);
    put32(args, procedure);
    put_credential(args);
    return args;
}

static void send_or_die(struct connection *connection, const void *bytes, size_t len, int flags)
{
    if (!send_all(connection->fd, bytes, len, flags))
        die("cannot send to the server: %s", strerror(errno));
}

static void flush(struct connection *connection, int flags)
{
    send_or_die(connection, connection->out.data, connection->out.len, flags);
    connection->out.len = 0;
}

static void transmit(struct caller *caller)
{
    struct connection *connection = caller->connection;
    size_t len = (size_t)(caller->args.at - caller->request);

    caller->xid += MAX_CALLERS;
    store32(caller->request, LAST_FRAGMENT | (uint32_t)(len - 4 + ROUND_UP(caller->payload_len, 4)));
    store32(caller->request + 4, caller->xid);
    buf_add(&connection->out, caller->request, len);
    if (caller->payload_len) {
        flush(connection, MSG_MORE);
        send_or_die(connection, caller->payload, caller->payload_len, 0);
        buf_add(&connection->out, "\0\0\0", -caller->payload_len & 3);
    }
    caller->in_flight = true;
    in_flight++;
}

void rpc_send(struct caller *caller, void (*then)(struct caller *caller))
{
    caller->then = then;
    transmit(caller);
}

void rpc_wait(struct caller *caller)
{
    rpc_send(caller, NULL);
    rpc_run();
}

void rpc_sleep(struct caller *caller, nanos until, void (*wake)(struct caller *caller))
{
    struct link *before = sleepers.last;

    while (before && container_of(before, struct caller, sleeping)->wake_at > until)
        before = before->prev;
    caller->wake_at = until;
    caller->wake = wake;
    list_insert(&sleepers, before, &caller->sleeping);
}

static void deliver(struct wire reply)
{
    uint32_t xid = get32(&reply);
    struct caller *caller = callers[xid % MAX_CALLERS];

    if (!caller || !caller->in_flight || caller->xid != xid || get32(&reply) != 1)
        die("the server sent something that answers no call");
    if (get32(&reply) != 0)
        die("the server denied a call");
    get32(&reply);
    skip_opaque(&reply);
    if (get32(&reply) != 0)
        die("the server did not accept a call");
    caller->in_flight = false;
    in_flight--;
    caller->status = get32(&reply);
    caller->reply = reply;
    if (caller->status == JUKEBOX)
        rpc_sleep(caller, clock_now() + JUKEBOX_DELAY, transmit);
    else if (caller->then)
        caller->then(caller);
}

static size_t fragment_len(const char *mark)
{
    size_t len = load32(mark) & ~LAST_FRAGMENT;

    if (len > MAX_RECORD)
        die("the server sent a record of %zu bytes", len);
    return len;
}

/* Make one fragment of the one at `mark` and the next, and return the new end of the data. */
static char *join_fragments(char *mark, char *end)
{
    char *next = mark + 4 + fragment_len(mark);

    store32(mark, (uint32_t)fragment_len(mark) + load32(next));
    memmove(next, next + 4, (size_t)(end - next) - 4);
    return end - 4;
}

static void deliver_all(struct connection *connection)
{
    char *at = connection->in, *end = at + connection->have;

    while (end - at >= 4 && 4 + fragment_len(at) <= (size_t)(end - at)) {
        char *next = at + 4 + fragment_len(at);
        if (load32(at) & LAST_FRAGMENT) {
            deliver((struct wire){ at + 4, next });
            at = next;
        } else if (end - next >= 4) {
            end = join_fragments(at, end);
        } else {
            break;
        }
    }
    connection->have = (size_t)(end - at);
    if (at != connection->in)
        memmove(connection->in, at, connection->have);
}

/* Stop at the end of a large record, so that its successor never has to be moved. */
static size_t receive_len(const struct connection *connection)
{
    size_t whole = connection->have >= 4 ? 4 + fragment_len(connection->in) : 0;

    return whole > BATCH && whole > connection->have ? whole - connection->have : BATCH;
}

static void receive(struct connection *connection)
{
    ssize_t got =
        recv(connection->fd, connection->in + connection->have, receive_len(connection), MSG_DONTWAIT);

    if (got < 0 && errno == EAGAIN) /* poll may call a socket readable that is not */
        return;
    if (got <= 0)
        die("the server closed the connection");
    connection->have += (size_t)got;
    deliver_all(connection);
    flush(connection, 0);
}

static struct caller *first_sleeper(void)
{
    return list_first(&sleepers, struct caller, sleeping);
}

static void await_replies(void)
{
    nanos wait = sleepers.len ? MAX(first_sleeper()->wake_at - clock_now(), 0) : PATIENCE;
    struct timespec timeout = { .tv_sec = wait / SECOND, .tv_nsec = wait % SECOND };

    for (size_t i = 0; i < connection_count; i++)
        flush(&connections[i], 0);
    if (ppoll(polls, connection_count, &timeout, NULL) == 0 && !sleepers.len)
        die("no reply for %.0f seconds", nanos_seconds(PATIENCE));
    for (size_t i = 0; i < connection_count; i++)
        if (polls[i].revents)
            receive(&connections[i]);
}

void rpc_run(void)
{
    while (in_flight || sleepers.len) {
        await_replies();
        while (sleepers.len && first_sleeper()->wake_at <= clock_now()) {
            struct caller *caller = list_pop(&sleepers, struct caller, sleeping);
            caller->wake(caller);
        }
    }
}

/* The ceiling for any NFS server on this machine: it checks nothing and looks nothing up.
 * Every path is the one file given, and a large READ is a header and sendfile. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "bench/common/wire.h"

#define IN_SIZE (64 * KIB)
#define OUT_SIZE (256 * KIB)
#define SMALL_READ (16 * KIB) /* cheaper to copy into the batch than to send alone */
#define HEADER_ROOM 256

static int file;
static uint64_t file_size;

struct connection {
    int fd;
    struct wire out;
    char in_bytes[IN_SIZE], out_bytes[OUT_SIZE];
};

static bool flush(struct connection *connection, int flags)
{
    size_t len = (size_t)(connection->out.at - connection->out_bytes);

    connection->out.at = connection->out_bytes;
    return send_all(connection->fd, connection->out_bytes, len, flags);
}

static void put_attributes(struct wire *out)
{
    put32(out, TYPE_FILE);
    put_zeros(out, 4);
    put64(out, file_size);
    put_zeros(out, (FATTR_LEN - FATTR_SIZE_AT - 8) / 4);
}

static void end_reply(struct wire *out, char *mark, size_t more)
{
    store32(mark, LAST_FRAGMENT | (uint32_t)((size_t)(out->at - mark) - 4 + more));
}

static bool answer_read(struct connection *connection, struct wire *call, char *mark)
{
    struct wire *out = &connection->out;

    skip_opaque(call);
    uint64_t offset = get64(call), wanted = get32(call);
    uint32_t len = offset < file_size ? (uint32_t)MIN(wanted, file_size - offset) : 0;
    put32(out, true);
    put_attributes(out);
    put32(out, len);
    put32(out, offset + len >= file_size);
    put32(out, len);
    end_reply(out, mark, ROUND_UP(len, 4));
    if (len <= SMALL_READ)
        return pread_all(file, wire_take(out, len), len, offset) == 0;
    return flush(connection, MSG_MORE) && sendfile_all(connection->fd, file, offset, len) &&
           send_all(connection->fd, "\0\0\0", -len & 3, 0);
}

static bool answer(struct connection *connection, struct wire call)
{
    struct wire *out = &connection->out;
    char *mark = wire_take(out, 4), *header = wire_take(&call, 24);
    uint32_t program = load32(header + 12), procedure = load32(header + 20);

    for (int i = 0; i < 2; i++) { /* credential and verifier */
        get32(&call);
        skip_opaque(&call);
    }
    put32(out, load32(header));
    put32(out, 1);     /* a reply */
    put_zeros(out, 5); /* accepted, an empty verifier, success, NFS3_OK */
    if (program == PROGRAM_MOUNT || procedure == NFS_LOOKUP) {
        put_opaque(out, "file", 4);
        put_zeros(out, program == PROGRAM_MOUNT ? 1 : 2);
    } else if (procedure == NFS_GETATTR) {
        put_attributes(out);
    } else {
        return procedure == NFS_READ && answer_read(connection, &call, mark);
    }
    end_reply(out, mark, 0);
    return true;
}

/* Answer the whole calls among the `*have` bytes received, and keep the rest. */
static bool answer_batch(struct connection *connection, size_t *have)
{
    char *at = connection->in_bytes, *end = at + *have;

    while (end - at >= 4) {
        size_t len = load32(at) & ~LAST_FRAGMENT;
        if (len > (size_t)(end - at) - 4)
            break;
        bool full = (size_t)(connection->out.end - connection->out.at) < SMALL_READ + HEADER_ROOM;
        if ((full && !flush(connection, 0)) || !answer(connection, (struct wire){ at + 4, at + 4 + len }))
            return false;
        at += 4 + len;
    }
    *have = (size_t)(end - at);
    memmove(connection->in_bytes, at, *have);
    return flush(connection, 0);
}

static void serve(int fd)
{
    struct connection *connection = xcalloc(1, sizeof *connection);
    size_t have = 0;
    ssize_t got;

    connection->fd = fd;
    connection->out = (struct wire){ connection->out_bytes, connection->out_bytes + OUT_SIZE };
    while ((got = recv(fd, connection->in_bytes + have, IN_SIZE - have, 0)) > 0) {
        have += (size_t)got;
        if (!answer_batch(connection, &have))
            break;
    }
    free(connection);
}

int main(int argc, char **argv)
{
    struct stat status;

    if (argc != 3)
        die("usage: responder PORT FILE");
    file = open(argv[2], O_RDONLY);
    if (file < 0 || fstat(file, &status) < 0)
        die("cannot open %s: %s", argv[2], strerror(errno));
    file_size = (uint64_t)status.st_size;
    serve_loopback((uint16_t)parse_number(argv[1]), serve);
}

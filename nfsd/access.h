/* Who may talk to us. NFSv3 trusts the network, so this is decided by address, or by the owner of a
 * local socket. */
#pragma once

#include "base/address.h"

enum { ACCESS_ALLOW_MAX = 256 };

struct cidr {
    uint8_t bytes[16]; /* IPv4 is kept as IPv4-mapped IPv6 */
    unsigned bits;
};

/* With no networks, it admits root and the server's own user on this machine. */
struct access_rule {
    struct cidr allow[ACCESS_ALLOW_MAX];
    size_t allow_count;
    bool secure_ports;
};

struct peer {
    struct address address;
    char host[INET6_ADDRSTRLEN];
    bool own_user; /* a socket on this machine that belongs to root or to the server's user */
};

/* A network, or a single address. */
int cidr_parse(const char *text, struct cidr *cidr, struct error *error);

/* Learn who is at the other end of a socket that was just accepted. Does not wait. */
int peer_identify(int fd, struct peer *peer);

bool access_admits(const struct access_rule *rule, const struct peer *peer);

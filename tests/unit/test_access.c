/* Addresses, networks, and who is at the other end of a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "nfsd/access.h"
#include "nfsd/socket_owner.h"

static struct address parsed(const char *text)
{
    struct address address;

    assert_int_equal(address_parse(text, &address, NULL), 0);
    return address;
}

static void addresses_read_and_print(UNUSED void **state)
{
    static const struct {
        const char *text, *printed;
        bool loopback, any;
    } rows[] = {
        { "127.0.0.1:2049", "127.0.0.1:2049", true, false },
        { "127.9.9.9:0", "127.9.9.9:0", true, false },
        { "localhost:65535", "127.0.0.1:65535", true, false },
        { "0.0.0.0:1", "0.0.0.0:1", false, true },
        { "128.0.0.1:1", "128.0.0.1:1", false, false },
        { "[::1]:111", "[::1]:111", true, false },
        { "[::]:111", "[::]:111", false, true },
        { "[FD00:0::1]:1", "[fd00::1]:1", false, false },
        { "[::ffff:127.0.0.1]:5", "127.0.0.1:5", true, false },
    };
    char text[ADDRESS_TEXT_MAX];

    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct address address = parsed(rows[i].text);
        assert_string_equal(address_text(&address, text), rows[i].printed);
        assert_int_equal(address_is_loopback(&address), rows[i].loopback);
        assert_int_equal(address_is_any(&address), rows[i].any);
    }
    struct address every = parsed(":7");
    assert_true(address_is_any(&every));
    assert_int_equal(address_port(&every), 7);
}

static void bad_addresses_say_why(UNUSED void **state)
{
    static const char *const rows[][2] = {
        { "", "no port" },
        { "2049", "no port" },
        { "[::1]", "no port" },
        { "127.0.0.1:", "0 to" },
        { "127.0.0.1:65536", "0 to" },
        { "127.0.0.1:-1", "0 to" },
        { "127.0.0.1:1x", "0 to" },
        { "::1:2049", "[::1]:2049" },
        { "[::1:2049", "[::1]:2049" },
        { "[::g]:1", "cannot find" },
        { "[]:1", "cannot find" },
    };
    struct address address;
    struct error error;

    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        assert_int_equal(address_parse(rows[i][0], &address, &error), -EINVAL);
        assert_non_null(strstr(error.text, rows[i][1]));
    }
}

static void networks_admit_their_addresses(UNUSED void **state)
{
    static const struct {
        const char *network, *peer;
        bool admitted;
    } rows[] = {
        { "10.0.0.0/8", "10.255.0.1:1", true },
        { "10.0.0.0/8", "11.0.0.0:1", false },
        { "10.0.0.0/8", "[::ffff:10.1.2.3]:1", true },
        { "10.0.0.0/8", "[::10.1.2.3]:1", false },
        { "10.0.0.77/23", "10.0.1.255:1", true },
        { "10.0.0.77/23", "10.0.2.0:1", false },
        { "10.0.0.1", "10.0.0.1:1", true },
        { "10.0.0.1", "10.0.0.0:1", false },
        { "0.0.0.0/0", "203.0.113.1:1", true },
        { "0.0.0.0/0", "[::1]:1", false },
        { "fc00::/7", "[fdff::1]:1", true },
        { "fc00::/7", "[fe00::1]:1", false },
        { "::1", "[::1]:1", true },
        { "::1", "127.0.0.1:1", false },
    };

    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct access_rule rule = { .allow_count = 1 };
        struct peer peer = { .address = parsed(rows[i].peer), .own_user = true };
        assert_int_equal(cidr_parse(rows[i].network, rule.allow, NULL), 0);
        assert_int_equal(access_admits(&rule, &peer), rows[i].admitted);
    }
}

static void bad_networks_are_refused(UNUSED void **state)
{
    static const char *const rows[] = {
        "",           "/8",   "10/8", "10.0.0.0/",          "10.0.0.0/33", "10.0.0.0/-0", "10.0.0.0/8x",
        "fd00::/129", "host", "*",    "10.0.0.0/4294967304"
    };
    struct cidr cidr;

    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        assert_int_equal(cidr_parse(rows[i], &cidr, NULL), -EINVAL);
}

static void the_default_rule_goes_by_owner_and_port(UNUSED void **state)
{
    struct access_rule rule = { 0 };
    struct peer peer = { .address = parsed("127.0.0.1:1024") };

    assert_false(access_admits(&rule, &peer));
    peer.own_user = true;
    assert_true(access_admits(&rule, &peer));
    rule.secure_ports = true;
    assert_false(access_admits(&rule, &peer));
    address_set_port(&peer.address, 1023);
    assert_true(access_admits(&rule, &peer));
}

struct pair {
    int listener, client, server;
    struct address from, to;
};

/* A socket belongs to the user that made it. Only root can make one for somebody else. */
static struct pair connect_as(uid_t user, const char *listen_on, const char *connect_to)
{
    struct address bound = parsed(listen_on);
    struct pair pair = { .listener = address_bind(&bound, SOCK_STREAM), .to = parsed(connect_to) };
    socklen_t len = sizeof pair.from;

    assert_int_equal(listen(pair.listener, 1), 0);
    address_set_port(&pair.to, address_port(&bound));
    setfsuid(user);
    pair.client = socket(pair.to.any.sa_family, SOCK_STREAM, 0);
    setfsuid(geteuid());
    assert_int_equal(connect(pair.client, &pair.to.any, address_len(&pair.to)), 0);
    assert_int_equal(getsockname(pair.client, &pair.from.any, &len), 0);
    while ((pair.server = accept(pair.listener, NULL, NULL)) < 0)
        assert_int_equal(errno, EAGAIN);
    return pair;
}

static void check_owner(uid_t user, const char *listen_on, const char *connect_to)
{
    struct pair pair = connect_as(user, listen_on, connect_to);
    struct peer peer;
    uid_t owner = 1, listed = 1;

    assert_int_equal(socket_owner(&pair.from, &pair.to, &owner), 0);
    assert_int_equal(socket_owner_from_proc(&pair.from, &pair.to, &listed), 0);
    assert_int_equal(owner, user);
    assert_int_equal(listed, user);
    assert_int_equal(peer_identify(pair.server, &peer), 0);
    assert_int_equal(peer.own_user, user == geteuid());
    assert_int_equal(address_port(&peer.address), address_port(&pair.from));

    /* A listener on the peer's port is not the peer. */
    assert_int_equal(socket_owner(&pair.to, &pair.to, &owner), -ENOENT);

    close(pair.client);
    assert_int_equal(socket_owner_from_proc(&pair.from, &pair.to, &listed), -ENOENT);
    assert_int_equal(peer_identify(pair.server, &peer), 0);
    assert_false(peer.own_user);
    close(pair.server);
    close(pair.listener);
}

static bool have_ipv6(void)
{
    struct address address = parsed("[::1]:0");
    int fd = address_bind(&address, SOCK_STREAM);

    return fd >= 0 && close(fd) == 0;
}

static void the_owner_of_an_open_socket_is_found(UNUSED void **state)
{
    static const char *const routes[][2] = { { "127.0.0.1:0", "127.0.0.1:0" },
                                             { "[::1]:0", "[::1]:0" },
                                             { "[::ffff:127.0.0.1]:0", "127.0.0.1:0" },
                                             { "127.0.0.1:0", "[::ffff:127.0.0.1]:0" } };

    for (size_t i = 0; i < (have_ipv6() ? ARRAY_LEN(routes) : 1); i++) {
        check_owner(geteuid(), routes[i][0], routes[i][1]);
        if (geteuid() == 0)
            check_owner(4321, routes[i][0], routes[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_read_and_print),
        cmocka_unit_test(bad_addresses_say_why),
        cmocka_unit_test(networks_admit_their_addresses),
        cmocka_unit_test(bad_networks_are_refused),
        cmocka_unit_test(the_default_rule_goes_by_owner_and_port),
        cmocka_unit_test(the_owner_of_an_open_socket_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

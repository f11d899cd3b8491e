/* A datagram to the portmapper never gets a much longer reply. */
#include <string.h>

#include "nfsd/portmap_procs.h"
#include "tests/fuzz/fuzz.h"

static void on_reboot(UNUSED struct port_map *map, UNUSED const struct address *peer, const char *name,
                      UNUSED int32_t state)
{
    REQUIRE(strlen(name) < PORTMAP_DATAGRAM_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct address longest = { .v6 = { .sin6_family = AF_INET6, .sin6_port = UINT16_MAX } };
    _Alignas(uint32_t) char reply[PORTMAP_UDP_REPLY_MAX];
    char *call = xmemdup(data, len);

    memset(&longest.v6.sin6_addr, 0xff, sizeof longest.v6.sin6_addr);
    struct port_map map = { longest, longest, on_reboot };
    REQUIRE(portmap_answer_datagram(&map, &longest, &longest, call, len, reply) <= len + len / 3);
    free(call);
    return 0;
}

#include "cluster/registry.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/units.h"
#include "cluster/etcd.h"

#define DNS_INTERVAL (2 * SECOND)
#define DNS_INTERVAL_LEAST (500 * MILLISECOND)

bool member_address_parse(const char *text, struct address *address)
{
    const char *colon = strrchr(text, ':');
    uint64_t port = 0;

    if (!colon || parse_number(colon + 1, 10, UINT16_MAX, &port, NULL) != 0 || !port)
        return false;
    bool v6 = text[0] == '[' && colon[-1] == ']';
    char *host = xstrndup(text + v6, (size_t)(colon - text) - 2 * v6);
    *address = (struct address){ .v6.sin6_family = v6 ? AF_INET6 : AF_INET };
    bool valid = v6 ? inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1
                    : inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
    free(host);
    address_set_port(address, (uint16_t)port);
    return valid;
}

/* A member with addresses of both kinds must count once, and by the same one everywhere. */
static int family_to_use(const struct registry *registry, const struct addrinfo *found)
{
    if (!address_is_any(&registry->own))
        return registry->own.any.sa_family;
    while (found && found->ai_family != AF_INET)
        found = found->ai_next;
    return found ? AF_INET : AF_INET6;
}

static void ask_dns(struct registry *registry)
{
    const char *name = registry->url.hosts[0];
    struct addrinfo *found;
    int failure = getaddrinfo(name, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);

    if (failure) {
        struct error trouble;
        error_set(&trouble, 0, "cannot find the addresses of %s: %s", name, gai_strerror(failure));
        registry_set_trouble(registry, trouble.text);
        return;
    }
    struct address *addresses = NULL;
    size_t count = 0;
    int family = family_to_use(registry, found);
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        if (each->ai_family != family)
            continue;
        addresses = array_grow(addresses, count, sizeof *addresses);
        addresses[count] = (struct address){ 0 };
        memcpy(&addresses[count], each->ai_addr, MIN(each->ai_addrlen, sizeof *addresses));
        address_set_port(&addresses[count++],
                         registry->url.port ? registry->url.port : address_port(&registry->own));
    }
    freeaddrinfo(found);
    registry_publish(registry, addresses, count);
    registry_set_trouble(registry, "");
}

static void follow_dns(struct registry *registry)
{
    do
        ask_dns(registry);
    while (registry_pause(registry, DNS_INTERVAL_LEAST, DNS_INTERVAL));
}

int registry_open(const struct cluster_config *config, const struct address *listen, struct registry **out,
                  struct error *error)
{
    struct registry *registry = xcalloc(1, sizeof *registry);
    pthread_condattr_t monotonic;

    registry->own = config->advertise.any.sa_family ? config->advertise : *listen;
    pthread_mutex_init(&registry->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&registry->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);

    int err = cluster_url_parse(config->url, &registry->url, error);
    registry->follow = registry->url.kind == CLUSTER_DNS ? follow_dns : etcd_follow;
    if (!err && registry->url.kind != CLUSTER_DNS)
        err = etcd_open(config, registry, error);
    if (err)
        registry_close(&registry);
    *out = registry;
    return err;
}

static void *registry_main(void *context)
{
    struct registry *registry = context;

    registry->follow(registry);
    return NULL;
}

void registry_start(struct registry *registry)
{
    registry->thread = thread_start("registry", registry_main, registry);
    registry->started = true;
}

void registry_stop(struct registry *registry)
{
    registry->stopping = true;
    registry_hurry(registry);
}

void registry_close(struct registry **closing)
{
    struct registry *registry = *closing;

    registry_stop(registry);
    if (registry->started)
        pthread_join(registry->thread, NULL);
    if (registry->etcd)
        etcd_close(&registry->etcd);
    pthread_cond_destroy(&registry->wake);
    pthread_mutex_destroy(&registry->lock);
    free(registry->news.addresses);
    free(registry);
    *closing = NULL;
}

void registry_take_news(struct registry *registry, struct registry_news *news)
{
    pthread_mutex_lock(&registry->lock);
    *news = registry->news;
    registry->news.addresses = NULL;
    pthread_mutex_unlock(&registry->lock);
}

void registry_hurry(struct registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    registry->hurried = true;
    pthread_cond_signal(&registry->wake);
    pthread_mutex_unlock(&registry->lock);
}

bool registry_pause(struct registry *registry, nanos least, nanos most)
{
    nanos began = clock_now(), until;

    pthread_mutex_lock(&registry->lock);
    while (!registry->stopping && (until = began + (registry->hurried ? least : most)) > clock_now())
        pthread_cond_timedwait(&registry->wake, &registry->lock,
                               &(struct timespec){ until / SECOND, until % SECOND });
    registry->hurried = false;
    pthread_mutex_unlock(&registry->lock);
    return !registry->stopping;
}

void registry_publish(struct registry *registry, struct address *addresses, size_t count)
{
    if (count > MEMBERS_MAX)
        log_warn_limited("the cluster has %zu members, of which %d are used; split it", count, MEMBERS_MAX);
    pthread_mutex_lock(&registry->lock);
    free(registry->news.addresses);
    registry->news.addresses = addresses ? addresses : xcalloc(1, sizeof *addresses);
    registry->news.count = MIN(count, MEMBERS_MAX);
    pthread_mutex_unlock(&registry->lock);
}

void registry_set_trouble(struct registry *registry, const char *trouble)
{
    pthread_mutex_lock(&registry->lock);
    bool was_troubled = registry->news.trouble.text[0];
    error_set(&registry->news.trouble, 0, "%s", trouble);
    registry->news.heard = true;
    pthread_mutex_unlock(&registry->lock);
    if (*trouble && !was_troubled)
        log_warn_limited("%s; the cluster's members stay as they were", trouble);
    else if (!*trouble && was_troubled)
        log_info("the cluster's members are being followed again");
}

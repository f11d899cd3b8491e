/* Keys that the host hands out: a container's endpoint (ECS, EKS Pod Identity) or EC2's metadata service. */
#include <arpa/inet.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "backend/issuer.h"
#include "base/text.h"

#define CONTAINER "the container's credentials endpoint"
#define INSTANCE "the instance metadata service"
#define ROLES_PATH "/latest/meta-data/iam/security-credentials/"

struct host_issuer {
    struct issuer issuer;
    char *url;
    char *token, *token_file, *ca_bundle; /* of a container */
    bool needs_session;                   /* of an instance: never fall back to IMDSv1 */
};

static void free_host(struct issuer *issuer)
{
    struct host_issuer *self = container_of(issuer, struct host_issuer, issuer);

    free(self->url);
    free(self->token);
    free(self->token_file);
    free(self->ca_bundle);
}

static int read_keys(const char *json, const char *origin, struct key_fetch *fetch)
{
    return keys_parse_json(json, origin, &fetch->keys, &fetch->error) ? issuer_broken(fetch) : 0;
}

static int call_container(const struct host_issuer *self, const char *token, struct key_fetch *fetch)
{
    struct issuer_call call = {
        .method = "GET", .url = self->url, .ca_bundle = self->ca_bundle, .nearby = true
    };

    if (token && strpbrk(token, "\r\n"))
        return error_set(&fetch->error, -EACCES, "the token for " CONTAINER " has a line break in it");
    if (token)
        http_headers_add(&call.headers, "authorization", token);
    issuer_call(&call, fetch->stop);

    int err = call.status == 200
                  ? read_keys(call.reply.data, CONTAINER, fetch)
                  : error_set(&fetch->error, issuer_call_err(&call), CONTAINER " failed: %s", call.failure);
    issuer_call_free(&call);
    return err;
}

static int fetch_container(struct issuer *issuer, struct key_fetch *fetch)
{
    const struct host_issuer *self = container_of(issuer, struct host_issuer, issuer);
    char *token = NULL;
    int err = self->token_file ? issuer_read_token(self->token_file, &token, fetch) : 0;

    if (!err)
        err = call_container(self, token ? token : self->token, fetch);
    free(token);
    return err;
}

static bool is_nearby_host(const char *host)
{
    static const char *const known[] = { "localhost", "[::1]", "169.254.170.2", "169.254.170.23",
                                         "[fd00:ec2::23]" };
    struct in_addr address;

    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        if (strcasecmp(host, known[i]) == 0)
            return true;
    return inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* Keys may travel in the clear only where they do not leave the host. This URL may have a query. */
static bool is_safe_url(const char *text)
{
    CURLU *url = curl_url();
    char *scheme = NULL, *host = NULL;
    bool safe = !curl_url_set(url, CURLUPART_URL, text, 0) &&
                !curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) &&
                !curl_url_get(url, CURLUPART_HOST, &host, 0) &&
                (strcmp(scheme, "https") == 0 || (strcmp(scheme, "http") == 0 && is_nearby_host(host)));

    curl_free(scheme);
    curl_free(host);
    curl_url_cleanup(url);
    return safe;
}

int issuer_container(const char *ca_bundle, struct issuer **issuer, struct error *error)
{
    const char *relative = aws_env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = aws_env("AWS_CONTAINER_CREDENTIALS_FULL_URI");

    if (!relative && !full)
        return -ENOENT;

    struct host_issuer *self = xmalloc(sizeof *self);
    *self = (struct host_issuer){
        .issuer = { fetch_container, free_host, xstrdup("container"), NULL },
        .url = relative ? xasprintf("http://169.254.170.2%s", relative) : xstrdup(full),
        .token = xstrdup(aws_env("AWS_CONTAINER_AUTHORIZATION_TOKEN")),
        .token_file = xstrdup(aws_env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")),
        .ca_bundle = xstrdup(ca_bundle),
    };
    *issuer = &self->issuer;
    if (is_safe_url(self->url))
        return 0;
    issuer_free(issuer);
    return error_set(error, -EINVAL, "%s",
                     relative ? "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI must be a path that starts with /"
                              : "AWS_CONTAINER_CREDENTIALS_FULL_URI must be an https URL, or an http URL on "
                                "loopback or the address of the ECS or EKS agent");
}

/* Reuses `call`. A NULL `session` is IMDSv1. */
static bool call_instance(const struct host_issuer *self, struct issuer_call *call, const char *method,
                          const char *path, const char *session, const atomic_bool *stop)
{
    char *url = xasprintf("%s%s", self->url, path);

    issuer_call_free(call);
    *call = (struct issuer_call){ .method = method, .url = url, .nearby = true };
    if (strcmp(method, "PUT") == 0) {
        call->body = "";
        http_headers_add(&call->headers, "x-aws-ec2-metadata-token-ttl-seconds", "300");
    } else if (session) {
        http_headers_add(&call->headers, "x-aws-ec2-metadata-token", session);
    }
    issuer_call(call, stop);
    call->url = NULL;
    free(url);
    return call->status == 200;
}

/* A session, the role's name, then its keys. `call` is left as the last that was made. */
static bool ask_instance(const struct host_issuer *self, struct issuer_call *call, const atomic_bool *stop)
{
    struct buf path = { 0 };
    char *session = NULL;

    if (call_instance(self, call, "PUT", "/latest/api/token", NULL, stop))
        session = xstrdup(text_trim(call->reply.data));
    else if (self->needs_session || call->status < 403 || call->status > 405)
        return false;

    bool answered = call_instance(self, call, "GET", ROLES_PATH, session, stop);
    if (answered) {
        char *names = text_trim(call->reply.data);
        buf_add_text(&path, ROLES_PATH);
        for (const char *at = names; *at > ' '; at++) /* the service does not decode what IAM allows */
            if (!strchr("/?#%", *at))
                buf_add(&path, at, 1);
        answered = call_instance(self, call, "GET", path.data, session, stop);
    }
    buf_free(&path);
    free(session);
    return answered;
}

static int fetch_instance(struct issuer *issuer, struct key_fetch *fetch)
{
    const struct host_issuer *self = container_of(issuer, struct host_issuer, issuer);
    struct issuer_call call = { 0 };
    int err;

    if (ask_instance(self, &call, fetch->stop))
        err = read_keys(call.reply.data, INSTANCE, fetch);
    else if (fetch->worked_before || (call.status && issuer_call_err(&call) == -EAGAIN))
        err = error_set(&fetch->error, -EAGAIN, INSTANCE " failed: %s", call.failure);
    else /* the end of the chain, on a machine that is most likely no instance */
        err = error_set(&fetch->error, -EACCES,
                        "no credentials in the environment, a profile or " INSTANCE " (%s): " NO_KEYS_CURE
                        "; in a container on EC2, the instance's metadata hop limit must be 2",
                        call.status == 404 ? "the instance has no role" : call.failure);
    issuer_call_free(&call);
    return err;
}

static const char *setting(const struct aws_profile *profile, const char *variable, const char *key)
{
    return aws_env(variable) ? aws_env(variable) : aws_profile_get(profile, key);
}

int issuer_instance(const struct aws_profile *profile, struct issuer **issuer, struct error *error)
{
    const char *endpoint =
        setting(profile, "AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint");
    const char *mode =
        setting(profile, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ec2_metadata_service_endpoint_mode");
    struct url url;

    if (aws_is_true(aws_env("AWS_EC2_METADATA_DISABLED")))
        return -ENOENT;
    if (!endpoint)
        endpoint =
            mode && strcasecmp(mode, "ipv6") == 0 ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
    if (!url_parse(endpoint, &url))
        return error_set(error, -EINVAL, "the endpoint of " INSTANCE " is not a URL like http://HOST[:PORT]");

    struct host_issuer *self = xmalloc(sizeof *self);
    *self = (struct host_issuer){
        .issuer = { fetch_instance, free_host, xstrdup("instance"), NULL },
        .url = xasprintf("%s://%s%s", url.tls ? "https" : "http", url.authority, url.path),
        .needs_session =
            aws_is_true(setting(profile, "AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled")),
    };
    *issuer = &self->issuer;
    return 0;
}

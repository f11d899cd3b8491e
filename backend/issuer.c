#include "backend/issuer.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { REPLY_MAX = 1 << 20, STOP_CHECK_MS = 50 };

int issuer_fetch(struct issuer *issuer, struct key_fetch *fetch)
{
    if (issuer->fetch)
        return issuer->fetch(issuer, fetch);
    fetch->keys = keys_hold(issuer->keys);
    return 0;
}

void issuer_free(struct issuer **issuer_ref)
{
    struct issuer *issuer = *issuer_ref;

    *issuer_ref = NULL;
    if (!issuer)
        return;
    if (issuer->free)
        issuer->free(issuer);
    keys_release(&issuer->keys);
    free(issuer->identity);
    free(issuer); /* every kind begins with this struct */
}

int issuer_broken(const struct key_fetch *fetch)
{
    return fetch->worked_before ? -EAGAIN : -EACCES;
}

int issuer_read_token(const char *path, char **token, struct key_fetch *fetch)
{
    char *text;

    if (text_read(path, &text, &fetch->error))
        return issuer_broken(fetch);

    const char *trimmed = text_trim(text);
    *token = *trimmed && strlen(trimmed) <= KEY_TEXT_MAX ? xstrdup(trimmed) : NULL;
    free(text);
    if (!*token)
        return error_set(&fetch->error, issuer_broken(fetch), "the token in %s is empty or over 64 KiB",
                         path);
    return 0;
}

struct issuer *issuer_fixed(struct keys **keys, const char *identity)
{
    struct issuer *issuer = xmalloc(sizeof *issuer);

    *issuer = (struct issuer){ .identity = xstrdup(identity), .keys = *keys };
    *keys = NULL;
    return issuer;
}

static size_t take_reply(char *bytes, size_t size UNUSED, size_t len, void *context)
{
    struct buf *reply = context;

    if (reply->len + len > REPLY_MAX)
        return 0;
    buf_add(reply, bytes, len);
    return len;
}

static struct curl_slist *header_lines(const struct http_headers *headers)
{
    struct curl_slist *lines = curl_slist_append(NULL, "Expect:");

    for (struct http_field field = { 0 }; http_headers_next(headers, &field);) {
        char *line = xasprintf("%s: %s", field.name, field.value);
        lines = curl_slist_append(lines, line);
        free(line);
    }
    return lines;
}

static void set_options(CURL *easy, struct issuer_call *call, struct curl_slist *lines)
{
    curl_easy_setopt(easy, CURLOPT_URL, call->url);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, lines);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_reply);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &call->reply);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, call->nearby ? 1L : 5L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT, call->nearby ? 4L : 15L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* do not wait for a name server when told to stop */
#endif
    if (call->body)
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call->body);
    if (call->ca_bundle)
        curl_easy_setopt(easy, CURLOPT_CAINFO, call->ca_bundle);
    if (call->nearby)
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
}

static CURLcode perform(CURL *easy, const atomic_bool *stop)
{
    CURLM *multi = curl_multi_init();
    int running = 1, queued;

    curl_multi_add_handle(multi, easy);
    while (!*stop && curl_multi_perform(multi, &running) == CURLM_OK && running)
        curl_multi_poll(multi, NULL, 0, STOP_CHECK_MS, NULL);

    const CURLMsg *message = curl_multi_info_read(multi, &queued);
    CURLcode result = message ? message->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(multi, easy);
    curl_multi_cleanup(multi);
    return result;
}

void issuer_call(struct issuer_call *call, const atomic_bool *stop)
{
    CURL *easy = curl_easy_init();
    struct curl_slist *lines = header_lines(&call->headers);
    CURLcode result = CURLE_BAD_FUNCTION_ARGUMENT;

    buf_add_text(&call->reply, "");
    if (easy && !call->headers.malformed) {
        set_options(easy, call, lines);
        result = perform(easy, stop);
    }
    if (result == CURLE_OK) {
        curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &call->status);
        snprintf(call->failure, sizeof call->failure, "HTTP status %ld", call->status);
    } else {
        call->tls_failed = result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
        snprintf(call->failure, sizeof call->failure, "%s%s", curl_easy_strerror(result),
                 call->tls_failed ? "; name its TLS certificate's authority in AWS_CA_BUNDLE" : "");
    }
    curl_easy_cleanup(easy);
    curl_slist_free_all(lines);
}

void issuer_call_free(struct issuer_call *call)
{
    http_headers_free(&call->headers);
    buf_free(&call->reply);
}

int issuer_call_err(const struct issuer_call *call)
{
    if (call->tls_failed)
        return -EACCES;
    return !call->status || call->status == 408 || call->status == 429 || call->status >= 500 ? -EAGAIN
                                                                                              : -EACCES;
}

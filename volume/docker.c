#include "volume/docker.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "volume/socket.h"

enum { REQUEST_MAX = 1 << 20, CONNECTIONS_MAX = 512, USER_ID_MAX = 256 };

struct docker_plugin {
    struct volumes *volumes;
    char *socket_path, *mount_dir;
    struct MHD_Daemon *http;
};

struct call {
    struct docker_plugin *plugin;
    json_t *request, *reply;
    const char *name;
    struct volume *volume; /* claimed, for a verb that changes it */
    struct error error;
};

static int activate(struct call *call)
{
    return json_object_set_new(call->reply, "Implements", json_pack("[s]", "VolumeDriver"));
}

static int capabilities(struct call *call)
{
    return json_object_set_new(call->reply, "Capabilities", json_pack("{ss}", "Scope", "local"));
}

static int no_such_volume(struct call *call)
{
    return error_set(&call->error, -ENOENT, "no such volume: %s", call->name);
}

static json_t *volume_json(const json_t *summary)
{
    json_t *status = json_deep_copy(summary);

    json_object_del(status, "key");
    json_object_del(status, "mountpoint");
    return json_pack("{ssss*so}", "Name", json_string_at(summary, "key"), "Mountpoint",
                     json_string_at(summary, "mountpoint"), "Status", status);
}

static json_t *volumes_json(struct call *call, const char *name)
{
    json_t *list = volumes_list(call->plugin->volumes, name);

    for (size_t i = 0; i < json_array_size(list); i++)
        json_array_set_new(list, i, volume_json(json_array_get(list, i)));
    return list;
}

static int list(struct call *call)
{
    return json_object_set_new(call->reply, "Volumes", volumes_json(call, NULL));
}

static int get(struct call *call)
{
    json_t *found = volumes_json(call, call->name), *volume = json_array_get(found, 0);
    int err = volume ? json_object_set(call->reply, "Volume", volume) : no_such_volume(call);

    json_decref(found);
    return err;
}

static int path(struct call *call)
{
    json_t *found = volumes_json(call, call->name), *volume = json_array_get(found, 0);
    const char *point = json_string_at(volume, "Mountpoint");
    int err = volume ? json_object_set_new(call->reply, "Mountpoint", json_string(point ? point : ""))
                     : no_such_volume(call);

    json_decref(found);
    return err;
}

/* `docker run -v NAME:DIR --volume-driver` names a volume that exists without repeating its options. */
static int create(struct call *call)
{
    json_t *options = json_object_get(call->request, "Opts");

    if (!json_object_size(options) && volume_exists(call->volume))
        return 0;

    struct volume_spec spec = {
        .key = call->name,
        .alias = call->name,
        .options = options,
        .details = json_pack("{ss}", "volume", call->name),
    };
    int err = volume_create(call->volume, &spec, &call->error);
    json_decref(spec.details);
    return err;
}

/* Docker removes only what no container refers to. Users still on record are those whose Unmount was lost. */
static int remove_volume(struct call *call)
{
    return volume_remove(call->volume, &call->error);
}

static const char *user_of(const struct call *call)
{
    const char *id = json_string_at(call->request, "ID");

    return id ? id : "";
}

static int mount_volume(struct call *call)
{
    if (!volume_exists(call->volume))
        return no_such_volume(call);
    if (strlen(user_of(call)) > USER_ID_MAX)
        return error_set(&call->error, -EINVAL, "ID must have at most %d bytes", USER_ID_MAX);

    char *point = xasprintf("%s/%s", call->plugin->mount_dir, call->name);
    int err = volume_mount(call->volume, point, user_of(call), &call->error);
    free(point);
    return err ? err : path(call);
}

static int unmount_volume(struct call *call)
{
    if (volume_exists(call->volume))
        return volume_unmount(call->volume, user_of(call), &call->error);

    char *point = xasprintf("%s/%s", call->plugin->mount_dir, call->name);
    int err = volume_clear_point(point, &call->error);
    free(point);
    return err;
}

static const struct verb {
    const char *url;
    int (*run)(struct call *call);
    enum { NO_VOLUME, READS_VOLUME, CHANGES_VOLUME } subject;
} verbs[] = {
    { "/Plugin.Activate", activate, NO_VOLUME },
    { "/VolumeDriver.Capabilities", capabilities, NO_VOLUME },
    { "/VolumeDriver.List", list, NO_VOLUME },
    { "/VolumeDriver.Get", get, READS_VOLUME },
    { "/VolumeDriver.Path", path, READS_VOLUME },
    { "/VolumeDriver.Create", create, CHANGES_VOLUME },
    { "/VolumeDriver.Remove", remove_volume, CHANGES_VOLUME },
    { "/VolumeDriver.Mount", mount_volume, CHANGES_VOLUME },
    { "/VolumeDriver.Unmount", unmount_volume, CHANGES_VOLUME },
};

static int run_verb(const struct verb *verb, struct call *call)
{
    if (verb->subject == NO_VOLUME)
        return verb->run(call);
    call->name = json_string_at(call->request, "Name");
    if (!call->name)
        return error_set(&call->error, -EINVAL, "the request must be a JSON object with a Name");
    if (verb->subject == READS_VOLUME)
        return verb->run(call);
    if (!source_name_valid(call->name))
        return error_set(&call->error, -EINVAL,
                         "'%.200s' cannot name a volume: use at most %d letters, digits, '.', '_' and '-'",
                         call->name, SOURCE_NAME_MAX);

    int err = volume_claim(call->plugin->volumes, call->name, &call->volume, &call->error);
    if (!err) {
        err = verb->run(call);
        volume_release(&call->volume);
    }
    if (err)
        log_warn("%s %s: %s", verb->url + 1, call->name, call->error.text);
    return err;
}

/* Returns the HTTP status. */
static unsigned dispatch(struct call *call, const char *method, const char *url, const struct buf *body)
{
    if (body->len > REQUEST_MAX)
        return error_set(&call->error, MHD_HTTP_CONTENT_TOO_LARGE, "a request has at most %d bytes",
                         REQUEST_MAX);
    call->request = json_loadb(body->data, body->len, 0, NULL);
    for (const struct verb *verb = verbs; verb < verbs + ARRAY_LEN(verbs); verb++)
        if (strcmp(method, "POST") == 0 && strcmp(url, verb->url) == 0)
            return run_verb(verb, call) == 0 ? MHD_HTTP_OK : MHD_HTTP_INTERNAL_SERVER_ERROR;
    return error_set(&call->error, MHD_HTTP_NOT_FOUND,
                     "this is a Docker volume plugin, and has no such call");
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const json_t *reply)
{
    char *text = json_dumps(reply, JSON_COMPACT);
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY) : NULL;

    free(text);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", "application/vnd.docker.plugins.v1+json");
    enum MHD_Result queued = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return queued;
}

static enum MHD_Result answer(struct docker_plugin *plugin, struct MHD_Connection *connection,
                              const char *method, const char *url, const struct buf *body)
{
    struct call call = { .plugin = plugin, .reply = json_object() };
    unsigned status = dispatch(&call, method, url, body);

    if (status != MHD_HTTP_OK)
        json_object_set_new(call.reply, "Err", json_text(call.error.text));
    enum MHD_Result result = respond(connection, status, call.reply);
    json_decref(call.reply);
    json_decref(call.request);
    return result;
}

/* Called for the headers, for each piece of the body, and once more at its end. */
static enum MHD_Result on_request(void *plugin, struct MHD_Connection *connection, const char *url,
                                  const char *method, UNUSED const char *version, const char *piece,
                                  size_t *piece_len, void **state)
{
    struct buf *body = *state;

    if (!body) {
        *state = xcalloc(1, sizeof *body);
        return MHD_YES;
    }
    if (!*piece_len)
        return answer(plugin, connection, method, url, body);
    if (body->len <= REQUEST_MAX)
        buf_add(body, piece, *piece_len);
    *piece_len = 0;
    return MHD_YES;
}

static void on_request_end(UNUSED void *context, UNUSED struct MHD_Connection *connection, void **state,
                           UNUSED enum MHD_RequestTerminationCode why)
{
    if (*state)
        buf_free(*state);
    free(*state);
}

static int start_http(struct docker_plugin *plugin, struct error *error)
{
    int fd = driver_socket_listen(plugin->socket_path, error);

    if (fd < 0)
        return fd;
    plugin->http =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL,
                         NULL, on_request, plugin, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
                         CONNECTIONS_MAX, MHD_OPTION_NOTIFY_COMPLETED, on_request_end, NULL, MHD_OPTION_END);
    if (plugin->http)
        return 0;
    close(fd);
    return error_set(error, -EIO, "cannot serve HTTP on %s", plugin->socket_path);
}

int docker_plugin_open(struct volumes *volumes, const char *socket_path, const char *mount_dir,
                       struct docker_plugin **opened, struct error *error)
{
    int err = make_dirs(mount_dir, 0700); /* volumes are open to every user who can reach them */
    char *real_dir = err ? NULL : realpath(mount_dir, NULL);

    if (!real_dir) {
        err = err ? err : -errno;
        return error_set(error, err, "cannot mount volumes in %s: %s; run as root, or give --mount-dir",
                         mount_dir, strerror(-err));
    }
    *opened = xcalloc(1, sizeof **opened);
    **opened = (struct docker_plugin){ volumes, xstrdup(socket_path), real_dir, NULL };
    err = start_http(*opened, error);
    if (err)
        docker_plugin_close(opened);
    else
        log_info("answering Docker on %s", socket_path);
    return err;
}

void docker_plugin_close(struct docker_plugin **closing)
{
    struct docker_plugin *plugin = *closing;

    if (plugin->http) {
        unlink(plugin->socket_path);
        MHD_stop_daemon(plugin->http);
    }
    free(plugin->mount_dir);
    free(plugin->socket_path);
    free(plugin);
    *closing = NULL;
}

#include "volume/csi.h"

#include <errno.h>
#include <stdlib.h>

#include "volume/csi_request.h"
#include "volume/grpc.h"

struct csi_node {
    struct volumes *volumes;
    const struct csi_config *config;
    struct grpc_server *services, *registration;
};

static enum grpc_status status_of(int err)
{
    switch (-err) {
    case 0:
        return GRPC_OK;
    case EINVAL:
        return GRPC_INVALID_ARGUMENT;
    case EEXIST:
        return GRPC_ALREADY_EXISTS;
    case EPERM:
    case EACCES:
        return GRPC_PERMISSION_DENIED;
    case ENOSPC:
        return GRPC_RESOURCE_EXHAUSTED;
    case ENOTSUP:
        return GRPC_FAILED_PRECONDITION;
    case EALREADY:
        return GRPC_ABORTED;
    case EAGAIN:
    case ETIMEDOUT:
        return GRPC_UNAVAILABLE;
    default:
        return GRPC_INTERNAL;
    }
}

static enum grpc_status get_plugin_info(struct grpc_call *call)
{
    Csi__PluginInfo info = CSI__PLUGIN_INFO__INIT;

    info.name = CSI_DRIVER_NAME;
    info.vendor_version = PACKAGE_VERSION;
    return grpc_reply(call, &info.base);
}

/* There is no controller, and a volume can be used on any node. */
static enum grpc_status get_plugin_capabilities(UNUSED struct grpc_call *call)
{
    return GRPC_OK;
}

static enum grpc_status probe(struct grpc_call *call)
{
    Csi__ProbeReply__Truth ready = CSI__PROBE_REPLY__TRUTH__INIT;
    Csi__ProbeReply reply = CSI__PROBE_REPLY__INIT;

    ready.value = true;
    reply.ready = &ready;
    return grpc_reply(call, &reply.base);
}

static enum grpc_status get_node_info(struct grpc_call *call)
{
    const struct csi_node *node = call->context;
    Csi__NodeInfo info = CSI__NODE_INFO__INIT;

    info.node_id = (char *)node->config->node_id;
    info.max_volumes_per_node = SOURCES_MAX;
    return grpc_reply(call, &info.base);
}

/* VOLUME_MOUNT_GROUP keeps kubelet from changing the owner of every file for fsGroup. */
static enum grpc_status get_node_capabilities(struct grpc_call *call)
{
    static const Csi__Rpc__Type types[] = { CSI__RPC__TYPE__GET_VOLUME_STATS,
                                            CSI__RPC__TYPE__VOLUME_CONDITION,
                                            CSI__RPC__TYPE__VOLUME_MOUNT_GROUP };
    Csi__Rpc rpcs[ARRAY_LEN(types)];
    Csi__NodeCapability capabilities[ARRAY_LEN(types)], *list[ARRAY_LEN(types)];
    Csi__NodeCapabilities reply = CSI__NODE_CAPABILITIES__INIT;

    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        csi__rpc__init(&rpcs[i]);
        rpcs[i].type = types[i];
        csi__node_capability__init(&capabilities[i]);
        capabilities[i].rpc = &rpcs[i];
        list[i] = &capabilities[i];
    }
    reply.capabilities = list;
    reply.n_capabilities = ARRAY_LEN(types);
    return grpc_reply(call, &reply.base);
}

/* Kubelet repeats this while the pod runs, with the Secret and the token as they are then. It may never
 * follow up a first call that fails, so that leaves nothing behind. */
static int publish_claimed(struct volume *volume, const struct volume_spec *spec, struct error *error)
{
    bool is_new = !volume_exists(volume);
    int err = volume_create(volume, spec, error);

    if (!err)
        err = volume_mount(volume, spec->key, "kubelet", error);
    if (err && is_new)
        volume_remove(volume, NULL);
    return err;
}

static enum grpc_status publish(struct grpc_call *call)
{
    const struct csi_node *node = call->context;
    const Csi__PublishRequest *request = call->request;
    struct publication publication;
    struct volume *volume;
    int err = publication_read(request, &publication, &call->error);

    if (!err)
        err = volume_claim(node->volumes, publication.spec.key, &volume, &call->error);
    if (!err) {
        err = publish_claimed(volume, &publication.spec, &call->error);
        volume_release(&volume);
    }
    if (err)
        log_warn_limited("cannot publish %s: %s", request->target_path, call->error.text);
    publication_free(&publication);
    return status_of(err);
}

static enum grpc_status unpublish(struct grpc_call *call)
{
    const struct csi_node *node = call->context;
    const Csi__VolumeAtPath *request = call->request;
    struct volume *volume;
    int err = csi_check_address(request->volume_id, request->path, &call->error);

    if (!err)
        err = volume_claim(node->volumes, request->path, &volume, &call->error);
    if (!err) {
        err = volume_remove(volume, &call->error);
        if (!err)
            err = volume_clear_point(request->path, &call->error);
        volume_release(&volume);
    }
    if (err)
        log_warn_limited("cannot unpublish %s: %s", request->path, call->error.text);
    return status_of(err);
}

/* A bucket has no size, so the usage is that of the one thing that can fill up. */
static enum grpc_status reply_with_health(struct grpc_call *call, const struct volume_health *health)
{
    Csi__Usage usage = CSI__USAGE__INIT;
    Csi__Condition condition = CSI__CONDITION__INIT;
    Csi__VolumeStats stats = CSI__VOLUME_STATS__INIT;
    struct buf message = { 0 };

    usage.unit = CSI__USAGE__UNIT__BYTES;
    usage.total = (int64_t)health->staging_size;
    usage.available = (int64_t)health->staging_free;
    usage.used = (int64_t)health->pending_bytes;
    condition.abnormal = *health->problem.text != '\0';
    log_escape(&message, condition.abnormal ? health->problem.text : "the volume is working");
    condition.message = message.data;
    stats.usage = (Csi__Usage *[]){ &usage };
    stats.n_usage = 1;
    stats.volume_condition = &condition;
    grpc_reply(call, &stats.base);
    buf_free(&message);
    return GRPC_OK;
}

static enum grpc_status get_volume_stats(struct grpc_call *call)
{
    const struct csi_node *node = call->context;
    const Csi__VolumeAtPath *request = call->request;
    struct volume_health health;

    if (!*request->volume_id || !*request->path)
        return error_set(&call->error, GRPC_INVALID_ARGUMENT, "the volume's id or path is missing");
    if (!volumes_health(node->volumes, request->path, &health))
        return error_set(&call->error, GRPC_NOT_FOUND, "no volume is published at %s", request->path);
    return reply_with_health(call, &health);
}

static const struct grpc_method services[] = {
    { "/csi.v1.Identity/GetPluginInfo", &csi__empty__descriptor, get_plugin_info },
    { "/csi.v1.Identity/GetPluginCapabilities", &csi__empty__descriptor, get_plugin_capabilities },
    { "/csi.v1.Identity/Probe", &csi__empty__descriptor, probe },
    { "/csi.v1.Node/NodeGetInfo", &csi__empty__descriptor, get_node_info },
    { "/csi.v1.Node/NodeGetCapabilities", &csi__empty__descriptor, get_node_capabilities },
    { "/csi.v1.Node/NodePublishVolume", &csi__publish_request__descriptor, publish },
    { "/csi.v1.Node/NodeUnpublishVolume", &csi__volume_at_path__descriptor, unpublish },
    { "/csi.v1.Node/NodeGetVolumeStats", &csi__volume_at_path__descriptor, get_volume_stats },
    { 0 },
};

static enum grpc_status get_registration_info(struct grpc_call *call)
{
    const struct csi_node *node = call->context;
    Csi__RegistrationInfo info = CSI__REGISTRATION_INFO__INIT;

    info.type = "CSIPlugin";
    info.name = CSI_DRIVER_NAME;
    info.endpoint = (char *)node->config->kubelet_socket_path;
    info.supported_versions = (char *[]){ "1.0.0" };
    info.n_supported_versions = 1;
    return grpc_reply(call, &info.base);
}

/* A refusal is no reason to exit: that would pause every mount, and kubelet retries by itself. */
static enum grpc_status note_registration(struct grpc_call *call)
{
    const Csi__RegistrationStatus *status = call->request;

    if (status->plugin_registered)
        log_info("registered with kubelet as " CSI_DRIVER_NAME);
    else
        log_error("kubelet refused the driver, and will ask again: %s", status->error);
    return GRPC_OK;
}

static const struct grpc_method registration[] = {
    { "/pluginregistration.Registration/GetInfo", &csi__empty__descriptor, get_registration_info },
    { "/pluginregistration.Registration/NotifyRegistrationStatus", &csi__registration_status__descriptor,
      note_registration },
    { 0 },
};

int csi_node_open(struct volumes *volumes, const struct csi_config *config, struct csi_node **opened,
                  struct error *error)
{
    struct csi_node *node = xcalloc(1, sizeof *node);

    node->volumes = volumes;
    node->config = config;

    int err = grpc_open(config->socket_path, services, node, &node->services, error);
    if (!err && config->registration_path)
        err = grpc_open(config->registration_path, registration, node, &node->registration, error);
    if (err)
        csi_node_close(&node);
    else
        log_info("answering CSI calls on %s", config->socket_path);
    *opened = node;
    return err;
}

void csi_node_close(struct csi_node **closing)
{
    struct csi_node *node = *closing;

    grpc_close(&node->registration);
    grpc_close(&node->services);
    free(node);
    *closing = NULL;
}

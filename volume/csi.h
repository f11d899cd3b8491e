/* The CSI Identity and Node services, and the registration that tells kubelet of them.
 *
 * Each target path is a volume of its own, so two pods on one claim never share an identity or a group. */
#pragma once

#include "volume/manager.h"

#define CSI_DRIVER_NAME "csi.bucketnfs.dev"

struct csi_config {
    const char *node_id;
    const char *socket_path;
    const char *kubelet_socket_path; /* the same socket, as kubelet sees it */
    const char *registration_path;   /* NULL if something else registers the driver */
};

struct csi_node;

/* Borrows `volumes` and `config`. */
int csi_node_open(struct volumes *volumes, const struct csi_config *config, struct csi_node **node,
                  struct error *error);

/* Waits for the calls that are at work. */
void csi_node_close(struct csi_node **node);

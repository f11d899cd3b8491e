/* Docker's volume plugin protocol: JSON over HTTP on a Unix socket. */
#pragma once

#include "volume/manager.h"

struct docker_plugin;

/* Volumes are mounted in `mount_dir`, which is made if need be. Borrows `volumes`. */
int docker_plugin_open(struct volumes *volumes, const char *socket_path, const char *mount_dir,
                       struct docker_plugin **plugin, struct error *error);

/* Waits for the calls that are at work. */
void docker_plugin_close(struct docker_plugin **plugin);

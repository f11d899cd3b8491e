/* Membership in etcd, through its v3 JSON gateway: a key /bucketnfs/NAME/HOST:PORT for each member, under a
 * lease that the member keeps alive. */
#pragma once

#include "cluster/registry.h"

int etcd_open(const struct cluster_config *config, struct registry *registry, struct error *error);
void etcd_follow(struct registry *registry);
void etcd_close(struct etcd **etcd);

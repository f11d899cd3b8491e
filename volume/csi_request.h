/* From kubelet's NodePublishVolume request to a volume. Any pod's author may have written its attributes. */
#pragma once

#include "volume/csi.pb-c.h"
#include "volume/record.h"

struct publication {
    struct volume_spec spec; /* its key is the target path */
    json_t *strings;         /* owns what `spec` points to, where the request does not */
};

/* Fails with -ENOTSUP for a kind of volume that we cannot make, else with -EINVAL. Borrows from `request`.
 * Call publication_free either way. */
int publication_read(const Csi__PublishRequest *request, struct publication *publication,
                     struct error *error);
void publication_free(struct publication *publication);

/* Checks what every call on a volume must have. */
int csi_check_address(const char *volume_id, const char *path, struct error *error);

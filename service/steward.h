/* What a member does for the cluster, apart from lending chunks: its share of the jobs that others lead, and
 * of the pins. */
#pragma once

#include "fs/job.h"
#include "service/service.h"

struct steward;

/* Open it before the cluster starts, start it once the file system is ready, and close it after the cluster
 * has stopped. */
struct steward *steward_open(struct service *service);
void steward_start(struct steward *steward);
void steward_close(struct steward **steward);

/* Keeps a pin that is being removed from coming back from another member. */
void steward_note_unpin(struct steward *steward);

/* What members call a kind of job; NULL if it concerns one server alone. */
const char *shared_job_name(enum fs_job_kind kind);

/* Read a member's answer to "job", but for its failures. */
void progress_from_json(const json_t *answer, struct fs_progress *progress);

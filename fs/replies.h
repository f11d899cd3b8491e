/* The outcomes of the latest changes, for calls that are sent again. Each is journaled with its change.
 * Core loop only, but for opening and closing. An id of 0 is never kept. */
#pragma once

#include "fs/journal.h"
#include "fs/op.h"

struct replies;

int replies_open(struct journal *journal, struct replies **replies, struct error *error);
void replies_close(struct replies **replies);

const struct fs_outcome *replies_find(const struct replies *replies, uint64_t request_id);
void replies_keep(struct replies *replies, uint64_t request_id, const struct fs_outcome *outcome);

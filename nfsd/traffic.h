/* What clients have read and written, by export. Each serving loop keeps a ledger of its own. Any thread. */
#pragma once

#include <pthread.h>

#include "base/table.h"

struct traffic {
    uint64_t read_bytes, written_bytes;
};

struct ledger {
    pthread_mutex_t lock;
    struct table by_export;
};

void ledger_init(struct ledger *ledger);
void ledger_free(struct ledger *ledger);

void ledger_add(struct ledger *ledger, uint64_t export_id, struct traffic traffic);
void ledger_forget(struct ledger *ledger, uint64_t export_id);

/* Add the export's traffic to `sum`. */
void ledger_sum(struct ledger *ledger, uint64_t export_id, struct traffic *sum);

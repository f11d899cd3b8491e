#include "nfsd/traffic.h"

#include <stdlib.h>

struct account {
    struct table_link by_export;
    struct traffic traffic;
};

static struct account *find(struct ledger *ledger, uint64_t export_id)
{
    return table_find(&ledger->by_export, export_id, struct account, by_export);
}

static void drop(struct ledger *ledger, struct account *account)
{
    table_remove(&ledger->by_export, &account->by_export);
    free(account);
}

static void add(struct traffic *sum, struct traffic traffic)
{
    sum->read_bytes += traffic.read_bytes;
    sum->written_bytes += traffic.written_bytes;
}

void ledger_init(struct ledger *ledger)
{
    *ledger = (struct ledger){ 0 };
    pthread_mutex_init(&ledger->lock, NULL);
}

void ledger_free(struct ledger *ledger)
{
    table_each (account, &ledger->by_export, struct account, by_export)
        drop(ledger, account);
    pthread_mutex_destroy(&ledger->lock);
}

void ledger_add(struct ledger *ledger, uint64_t export_id, struct traffic traffic)
{
    pthread_mutex_lock(&ledger->lock);
    struct account *account = find(ledger, export_id);
    if (!account) {
        account = xcalloc(1, sizeof *account);
        table_add(&ledger->by_export, &account->by_export, export_id);
    }
    add(&account->traffic, traffic);
    pthread_mutex_unlock(&ledger->lock);
}

void ledger_forget(struct ledger *ledger, uint64_t export_id)
{
    pthread_mutex_lock(&ledger->lock);
    struct account *account = find(ledger, export_id);
    if (account)
        drop(ledger, account);
    pthread_mutex_unlock(&ledger->lock);
}

void ledger_sum(struct ledger *ledger, uint64_t export_id, struct traffic *sum)
{
    pthread_mutex_lock(&ledger->lock);
    const struct account *account = find(ledger, export_id);
    if (account)
        add(sum, account->traffic);
    pthread_mutex_unlock(&ledger->lock);
}

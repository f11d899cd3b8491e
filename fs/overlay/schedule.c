/* What to send to the store, and when.
 *
 * A node goes when it is due, eligible and not blocked. It is due once it has rested, or somebody waits.
 * It is eligible once every file that was finished before it was created is uploaded, so a marker never
 * overtakes its shards; deletions keep to the same order. It is blocked while its key, or a file in place
 * of one of its directories, or a directory in its own place, still has a claim that must go first.
 *
 * Claims can block in a circle, as when two files swap names. Then a node that stands in the way
 * downloads its bytes and lets its object go. */
#include "fs/overlay/node.h"

#include <errno.h>

enum { TRANSFERS_MAX = 32, LOOKS_WHILE_BUSY = 512, RESTLESS_FACTOR = 10 };
#define TICK (100 * MILLISECOND)
#define SLOW_TICK SECOND
#define TRIM_TICK (10 * SECOND)
#define DELAY_WHEN_FULL (200 * MILLISECOND)
#define BLOCKED_TOO_LONG (30 * SECOND)
#define LATE_PUT_WAIT (2 * SECOND) /* a put that was given up may land after a deletion that comes sooner */
#define POSTPONEMENT_MAX HOUR
#define RETRY_MAX MINUTE
#define REUPLOAD_RATE                                                                                        \
    (4 * MIB) /* a file that keeps changing is sent no more often than this a second allows */

static void pump(struct timer *timer);

static void schedule_in(struct overlay *overlay, nanos delay)
{
    nanos at = clock_now() + delay;

    if (!overlay->started || (timer_running(&overlay->pump) && overlay->pump_at <= at))
        return;
    overlay->pump_at = at;
    timer_start(&overlay->pump, delay, pump);
}

void schedule_soon(struct overlay *overlay)
{
    schedule_in(overlay, TICK);
}

void schedule_now(struct overlay *overlay)
{
    schedule_in(overlay, 0);
}

void node_dequeue(struct node *node)
{
    heap_remove(&node->overlay->unfinished, &node->by_finished);
    heap_remove(&node->overlay->held, &node->by_created);
    if (node->eligible)
        list_remove(&node->overlay->eligible, &node->in_eligible);
    node->eligible = false;
}

void node_requeue(struct node *node)
{
    node_dequeue(node);
    if (node->pending && node_is_parked(node))
        duty_fulfil(node->overlay, &node->duty, UINT64_MAX, NULL);
    if (!node->pending || node_is_parked(node) || node_is_lost(node))
        return;

    /* Written through, every file that is finished is in the store already. */
    if (node->kind != FS_DIR && (node->keeps_order || !node->overlay->export->settings.write_through))
        heap_add(&node->overlay->unfinished, &node->by_finished, node->finished);
    heap_add(&node->overlay->held, &node->by_created, node->kind == FS_DIR ? 0 : node->created);
    schedule_soon(node->overlay);
}

void node_restamp(struct node *node, nanos created, nanos finished)
{
    node->created = created;
    node->finished = finished;
    node_requeue(node);
}

void node_make_pending(struct node *node)
{
    struct overlay *overlay = node->overlay;
    char path[PATH_SIZE];

    node->version++;
    node->touched_at = fs_now(overlay->export->fs);
    if (node->pending || !node->parent)
        return;
    if (node->kind != FS_DIR && node->etag) {
        node_path(node, path);
        struct claim *base = claim_take(overlay, path);
        claim_set_etag(base, node->etag);
        claim_set_user(base, node);
        claim_save(base);
    }
    node_set_spare(node, false);
    list_remove(&overlay->clean, &node->in_state);
    list_append(&overlay->pending, &node->in_state);
    node->pending = true;
    node->pending_since = node->created = node->finished = node->touched_at;
    node_requeue(node);
    overlay_note_pending(overlay);
}

void node_make_clean(struct node *node)
{
    struct overlay *overlay = node->overlay;

    list_remove(&overlay->pending, &node->in_state);
    list_append(&overlay->clean, &node->in_state);
    node->pending = node->detaching = node->wants_marker = node->keeps_order = false;
    node->synced_at = fs_now(overlay->export->fs);
    node_dequeue(node);
    node_set_spare(node, node->stage != NULL);
    node_save(node);
}

/* Whether something that began at `created` has no earlier file to wait for. */
static bool has_turn(const struct overlay *overlay, nanos created)
{
    const struct node *earliest = heap_first(&overlay->unfinished, struct node, by_finished);
    return !earliest || created <= earliest->finished;
}

void node_postpone_deletions(const struct node *node)
{
    struct overlay *overlay = node->overlay;

    if (!node->by_finished.position || !overlay->garbage.len)
        return;
    if (has_turn(overlay, overlay->postponed.until) || node->finished < overlay->postponed.after)
        overlay->postponed.after = node->finished;
    overlay->postponed.until = fs_now(overlay->export->fs);
}

nanos claim_turn(const struct claim *claim)
{
    const struct overlay *overlay = claim->overlay;
    nanos until = MIN(overlay->postponed.until, claim->since + POSTPONEMENT_MAX);

    return claim->since > overlay->postponed.after && !claim->duty.stubs.len ? MAX(claim->since, until)
                                                                             : claim->since;
}

struct round {
    struct overlay *overlay;
    nanos now;
    bool stuck;   /* the last look at everything moved nothing */
    bool stirred; /* this one has */
    bool blocked;
};

static bool may_retry(const struct round *round, const struct duty *duty)
{
    nanos rest = MIN(SECOND << MIN(duty->failures, 8) >> 1, RETRY_MAX);
    return !duty->failure || duty->failed_at < round->overlay->retry_before ||
           round->now - duty->failed_at > rest;
}

static bool has_rested(const struct round *round, const struct node *node)
{
    const struct staging *staging = round->overlay->export->fs->staging;
    nanos delay = staging->waiters.len ? MIN(staging->upload_delay, DELAY_WHEN_FULL) : staging->upload_delay;

    return round->now - node->touched_at >= delay;
}

static bool is_due(const struct round *round, const struct node *node)
{
    const struct staging *staging = round->overlay->export->fs->staging;
    nanos interval = (nanos)(node->now.size / REUPLOAD_RATE) * SECOND;

    if (node->duty.stubs.len || (node->kind != FS_DIR && node->finished < round->overlay->rush_before))
        return true;
    if (has_rested(round, node))
        return !node->changed.count || round->now - node->uploaded_at >= interval || staging->waiters.len;
    return round->now - node->pending_since > RESTLESS_FACTOR * MAX(staging->upload_delay, SECOND) + interval;
}

static void rush(struct round *round, nanos before)
{
    if (before > round->overlay->rush_before) {
        round->overlay->rush_before = before;
        round->stirred = true;
    }
}

static void clear_one(struct round *round, struct claim *claim, bool by_force)
{
    struct node *user = claim->user;

    if (!user && !claim->urgent) {
        claim->urgent = round->stirred = true;
        list_remove(&round->overlay->garbage, &claim->link);
        list_insert(&round->overlay->garbage, NULL, &claim->link);
    }
    if (!user || user->duty.transfer || user->hydration)
        return;
    rush(round, user->finished + 1);
    if ((by_force || node_is_parked(user)) && may_retry(round, &user->duty)) {
        user->detaching = round->stirred = true;
        if (node_object_in_flux(user))
            transfer_inquiry(user);
        else
            node_hydrate(user);
    }
}

/* Hasten the end of a claim that is in the way, and of all below it. */
static void clear_way(struct round *round, struct claim *claim, struct duty *blocked)
{
    bool first = !blocked->blocked_since;
    bool by_force = !first && (round->stuck || round->now - blocked->blocked_since > BLOCKED_TOO_LONG);

    round->blocked = true;
    if (first || by_force)
        blocked->blocked_since = round->now;
    if (!first && !by_force)
        return;
    clear_one(round, claim, by_force);
    if (!ends_with(claim->key, "/"))
        return;
    table_each (below, &round->overlay->claims, struct claim, by_key) {
        if (!below->settled_at && starts_with(below->key, claim->key))
            clear_one(round, below, by_force);
    }
}

static struct claim *open_claim(const struct overlay *overlay, const char *key, size_t len)
{
    struct claim *claim = claim_find(overlay, key, len);
    return claim_is_open(claim) ? claim : NULL;
}

static struct claim *blocker_of(const struct node *node, char path[PATH_SIZE], size_t len)
{
    const struct overlay *overlay = node->overlay;
    struct claim *claim = open_claim(overlay, path, len);

    if (claim && (claim->duty.transfer || (claim->user && claim->user != node)))
        return claim;
    for (size_t end = 0; end < len; end++)
        if (path[end] == '/' && (claim = open_claim(overlay, path, end)))
            return claim;
    if (node->kind == FS_DIR)
        return NULL;
    path[len] = '/';
    claim = open_claim(overlay, path, len + 1);
    path[len] = '\0';
    return claim;
}

static bool has_child_to_come(const struct node *dir)
{
    for (size_t i = 0; i < dir->child_count; i++)
        if (!node_is_parked(dir->children[i]) || dir->children[i]->base)
            return true;
    return false;
}

/* A directory without a marker exists through what is in it. False if it needs no more than that. */
static bool may_need_marker(struct round *round, struct node *dir, const char *path)
{
    if (dir->wants_marker)
        return true;
    if (has_child_to_come(dir)) {
        duty_fulfil(round->overlay, &dir->duty, dir->version, NULL);
        duty_recovered(round->overlay, &dir->duty);
        node_make_clean(dir);
        round->stirred = true;
        return false;
    }

    /* Only when our own garbage is gone can the store tell whether it is empty. */
    return !claims_in(round->overlay, path) || (round->stuck && dir->duty.stubs.len);
}

static void consider_node(struct round *round, struct node *node)
{
    char path[PATH_SIZE];

    if (node->duty.transfer || node->hydration || !may_retry(round, &node->duty))
        return;
    if (node_object_in_flux(node)) {
        transfer_inquiry(node);
        return;
    }
    if (!is_due(round, node))
        return;
    if (node->kind != FS_DIR && !has_turn(round->overlay, node->created)) {
        node_requeue(node);
        return;
    }
    if (node->now.gaps.count && (node->changed.count || node->detaching)) {
        node_hydrate(node);
        return;
    }
    struct claim *blocker = blocker_of(node, path, node_path(node, path));
    if (blocker) {
        clear_way(round, blocker, &node->duty);
    } else if (node->kind != FS_DIR || may_need_marker(round, node, path)) {
        node->duty.blocked_since = 0;
        transfer_node(node, claim_take(round->overlay, path));
    }
}

static void consider_garbage(struct round *round, struct claim *claim)
{
    struct overlay *overlay = round->overlay;
    bool is_dir = ends_with(claim->key, "/");

    if (claim->duty.transfer || !(claim->urgent || has_turn(overlay, claim_turn(claim))) ||
        !may_retry(round, &claim->duty))
        return;
    const struct node *heir = node_at(overlay, claim->key, strlen(claim->key));
    if (heir && (heir->kind == FS_DIR) == is_dir && !node_is_parked(heir) && !node_is_lost(heir)) {
        /* The key is about to be overwritten, or is a directory's again. */
        if (is_dir && !heir->pending) {
            claim_release(claim);
            round->stirred = true;
        } else if (claim->duty.stubs.len) {
            duty_pass_to(overlay, &claim->duty, (struct node *)heir);
        }
    } else if (is_dir && claims_in(overlay, claim->key)) {
        if (claim->duty.stubs.len || claim->urgent)
            clear_way(round, claim, &claim->duty);
    } else if (round->now - claim->given_up_at > LATE_PUT_WAIT) {
        transfer_garbage(claim);
    }
}

static void admit_held(struct round *round)
{
    struct overlay *overlay = round->overlay;
    struct node *node;

    while ((node = heap_first(&overlay->held, struct node, by_created)) &&
           has_turn(overlay, node->by_created.key)) {
        heap_remove(&overlay->held, &node->by_created);
        list_append(&overlay->eligible, &node->in_eligible);
        node->eligible = true;
    }
    if (node && has_rested(round, node))
        rush(round, node->created);
}

/* Look at some of a list, moving each to its end, so that the next round goes on with the others. */
static struct link *next_look(const struct overlay *overlay, struct list *list, size_t *looks)
{
    if (!list->len || *looks == 0 || overlay->running >= TRANSFERS_MAX)
        return NULL;
    *looks = overlay->running ? MIN(*looks - 1, LOOKS_WHILE_BUSY) : *looks - 1;
    struct link *link = list_shift(list);
    list_append(list, link);
    return link;
}

static void look_around(struct round *round)
{
    struct overlay *overlay = round->overlay;
    struct link *link;

    admit_held(round);
    for (size_t looks = overlay->eligible.len; (link = next_look(overlay, &overlay->eligible, &looks));)
        consider_node(round, container_of(link, struct node, in_eligible));
    for (size_t looks = overlay->garbage.len; (link = next_look(overlay, &overlay->garbage, &looks));)
        consider_garbage(round, container_of(link, struct claim, link));
}

/* Nothing runs and nothing can start, so whoever still waits is behind something that has failed. */
static void fail_tickets(struct overlay *overlay, int err, const char *reason)
{
    char path[PATH_SIZE];

    list_each (node, &overlay->pending, struct node, in_state) {
        if (node->duty.stubs.len) {
            node_path(node, path);
            duty_fail_tickets(overlay, &node->duty, path, err,
                              node->duty.failure ? node->duty.failure : reason);
        }
    }
    table_each (claim, &overlay->claims, struct claim, by_key)
        duty_fail_tickets(overlay, &claim->duty, claim->key, err,
                          claim->duty.failure ? claim->duty.failure : reason);
}

static void send_what_is_due(struct overlay *overlay)
{
    struct round round = { overlay, fs_now(overlay->export->fs), .stirred = true };

    for (int tries = 0; tries < 3 && !overlay->running && (round.stirred || !round.stuck); tries++) {
        round.stuck = !round.stirred;
        round.stirred = false;
        look_around(&round);
        if (!round.stirred && !round.blocked && !overlay->stub_count)
            break;
    }
    if (round.stirred && !overlay->running)
        schedule_now(overlay);
    else if (!overlay->running && overlay->failing && overlay->stub_count)
        fail_tickets(overlay, overlay->last_err, "it waits for an earlier change that has failed");
}

static void pump(struct timer *timer)
{
    struct overlay *overlay = container_of(timer, struct overlay, pump);

    brlock_write_begin(overlay_lock(overlay));
    if (!overlay->export->settings.writable)
        fail_tickets(overlay, -EROFS, "the source is served read-only; serve it with --writable");
    else if (overlay->running)
        look_around(&(struct round){ overlay, .now = fs_now(overlay->export->fs) });
    else
        send_what_is_due(overlay);
    nodes_trim(overlay);
    claims_trim(overlay);
    overlay_note_pending(overlay);
    brlock_write_end(overlay_lock(overlay));

    bool work_left = overlay_backlog(overlay) > 0;
    schedule_in(overlay, !work_left ? TRIM_TICK : overlay->failing ? SLOW_TICK : TICK);
}

void schedule_stop(struct overlay *overlay)
{
    overlay->started = false;
    timer_stop(&overlay->pump);
    wake_all(overlay->export->fs, &overlay->watchers, 0);
    fail_tickets(overlay, -EAGAIN, "the source is no longer served");
}

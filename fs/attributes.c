/* SETATTR, and the attributes that come with a new name. */
#include "fs/change.h"

#include <errno.h>

#include "fs/permission.h"

static bool may_give_away(const struct attempt *attempt, const struct fs_attr *attr,
                          const struct fs_change *change)
{
    const struct fs_user *user = &attempt->user;

    return user->uid == 0 ||
           ((!change->set_uid || change->uid == attr->uid || change->uid == user->uid) &&
            (!change->set_gid || change->gid == attr->gid || user_in_group(user, change->gid)));
}

int attributes_check(const struct attempt *attempt, const struct fs_attr *attr,
                     const struct fs_change *change)
{
    const struct export_settings *settings = &attempt->asker.export->settings;
    bool owner = user_owns(settings, &attempt->user, attr);

    if (change->set_size && attr->kind != FS_FILE)
        return attr->kind == FS_DIR ? -EISDIR : -EINVAL;
    if (change->set_size && change->size > FS_FILE_MAX)
        return -EFBIG;
    if ((change->set_size || change->touch) && !user_may_write(settings, &attempt->user, attr))
        return -EACCES;
    if (!owner &&
        (change->set_mode || change->set_uid || change->set_gid || (change->set_mtime && !change->touch)))
        return -EPERM;
    return may_give_away(attempt, attr, change) ? 0 : -EPERM;
}

static void apply_mode_and_owner(struct node *node, const struct fs_change *change)
{
    struct fs_attr attr = node_attr(node, &node->overlay->export->settings);

    if (change->set_uid || change->set_gid)
        attr.mode = mode_unprivileged(&attr);
    attr.mode = change->set_mode && node->kind != FS_SYMLINK ? change->mode & 07777 : attr.mode;
    attr.uid = change->set_uid ? change->uid : attr.uid;
    attr.gid = change->set_gid ? change->gid : attr.gid;
    node_take_attr(node, &attr, true);
}

void attributes_apply(struct node *node, const struct fs_change *change)
{
    nanos now = fs_now(node->overlay->export->fs);

    if (change->set_mode || change->set_uid || change->set_gid)
        apply_mode_and_owner(node, change);
    if (change->set_size) {
        node_truncate(node, change->size);
        node_restamp(node, change->size ? node->created : now, now);
    }
    node_touch(node, change->set_size || change->set_mtime || change->touch);
    if (change->set_mtime && !change->touch)
        node->mtime = change->mtime;
    node->wants_marker = node->kind == FS_DIR;
    node_save(node);
}

int attributes_prepare(struct asker *asker, struct item *item, const struct fs_change *change)
{
    int err = change_adopt(asker, item);

    if (!err && change->set_size && (err = node_reserve_for_size(item->node, change->size)) == -EAGAIN)
        return node_await_room(item->node, asker);
    return err;
}

static bool is_empty(const struct fs_change *change)
{
    return !change->set_mode && !change->set_uid && !change->set_gid && !change->set_size &&
           !change->set_mtime && !change->touch;
}

int change_setattr(struct attempt *attempt)
{
    const struct fs_change *change = &attempt->op->change;
    struct fs_outcome *out = &attempt->op->out;
    struct item *item = &attempt->item;
    int err = attempt_resolve(attempt, ANY_AGE);

    if (err)
        return err;
    out->before = out->attr = view_attr(&attempt->asker, item, true);
    if (change->guarded && change->guard_ctime != out->before.ctime)
        return -ECHILD;
    if (is_empty(change) || (err = attributes_check(attempt, &out->before, change)) ||
        (err = attributes_prepare(&attempt->asker, item, change)))
        return err;

    node_make_pending(item->node);
    attributes_apply(item->node, change);
    out->attr = view_attr(&attempt->asker, item, true);
    change_hold(attempt->pending, item->node);
    ticket_add_node(change_ticket(attempt->pending), item->node);
    return change_commit(attempt->pending);
}

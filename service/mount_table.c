#include "service/mount_table.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"

enum { SYMLINKS_MAX = 40, NFS_PORT = 2049 };

/* The kernel writes blanks and backslashes as \ooo. */
static char *unescape(char *text)
{
    char *out = text;

    for (const char *in = text; *in; out++) {
        bool escaped = *in == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = escaped ? (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0')) : *in;
        in += escaped ? 4 : 1;
    }
    *out = '\0';
    return text;
}

static void read_nfs_options(struct nfs_mount *mount, char *options)
{
    const char *host = "";

    for (const char *option; (option = strsep(&options, ","));) {
        if (starts_with(option, "addr="))
            host = option + strlen("addr=");
        else if (starts_with(option, "port="))
            mount->port = (uint16_t)strtoul(option + strlen("port="), NULL, 10);
    }
    mount->host = xstrdup(host);
    mount->port = mount->port ? mount->port : NFS_PORT;
}

/* ID PARENT MAJOR:MINOR ROOT POINT OPTIONS [TAG...] - TYPE DEVICE SUPER-OPTIONS. For NFS the root is always
 * "/", and the device carries the whole path, also of a directory that was bound elsewhere. */
static void add_line(struct mount_table *table, char *line)
{
    char *tail = strstr(line, " - nfs "), *fields[5];

    if (!tail)
        return;
    *tail = '\0';
    tail += strlen(" - nfs ");
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        fields[i] = strsep(&line, " ");
    char *path = strstr(strsep(&tail, " "), ":/"), *minor;
    if (!fields[4] || !path || !tail)
        return;

    table->mounts = array_grow(table->mounts, table->count, sizeof *table->mounts);
    struct nfs_mount *mount = &table->mounts[table->count++];
    *mount = (struct nfs_mount){ .point = xstrdup(unescape(fields[4])),
                                 .export_path = xstrdup(unescape(path + 1)) };
    mount->major = (unsigned)strtoul(fields[2], &minor, 10);
    mount->minor = (unsigned)strtoul(minor + (*minor == ':'), NULL, 10);
    read_nfs_options(mount, tail);
}

void mount_table_parse(struct mount_table *table, char *mountinfo)
{
    *table = (struct mount_table){ 0 };
    for (char *line; (line = strsep(&mountinfo, "\n"));)
        add_line(table, line);
}

int mount_table_read(struct mount_table *table)
{
    FILE *file = fopen("/proc/self/mountinfo", "re");
    char *text = NULL;
    size_t size = 0;

    *table = (struct mount_table){ 0 };
    if (!file)
        return -errno;
    if (getdelim(&text, &size, '\0', file) > 0)
        mount_table_parse(table, text);
    free(text);
    fclose(file);
    return 0;
}

void mount_table_free(struct mount_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        free(table->mounts[i].point);
        free(table->mounts[i].export_path);
        free(table->mounts[i].host);
    }
    free(table->mounts);
    *table = (struct mount_table){ 0 };
}

const struct nfs_mount *mount_table_find(const struct mount_table *table, const char *point)
{
    for (size_t i = table->count; i-- > 0;)
        if (strcmp(table->mounts[i].point, point) == 0)
            return &table->mounts[i];
    return NULL;
}

bool is_nfs_mount(const char *point)
{
    struct mount_table table;

    mount_table_read(&table);
    bool found = mount_table_find(&table, point) != NULL;
    mount_table_free(&table);
    return found;
}

/* A path that is followed one name at a time. */
struct walk {
    struct buf done; /* absolute and free of symlinks; "" for the root */
    char *text;
    const char *rest; /* within `text` */
    const struct nfs_mount *mount;
    unsigned symlinks;
};

static void cut(struct buf *path, size_t len)
{
    path->len = len;
    path->data[len] = '\0';
}

static void go_up(struct walk *walk)
{
    const char *slash = strrchr(walk->done.data, '/');

    cut(&walk->done, slash ? (size_t)(slash - walk->done.data) : 0);
    if (walk->mount && walk->done.len < strlen(walk->mount->point))
        walk->mount = NULL;
}

/* False if the name just reached does not exist. */
static bool follow_symlink(struct walk *walk)
{
    char target[PATH_MAX];
    ssize_t len = readlink(walk->done.data, target, sizeof target);

    if (len <= 0)
        return errno == EINVAL;
    char *text = xasprintf("%.*s/%s", (int)len, target, walk->rest);
    free(walk->text);
    walk->rest = walk->text = text;
    if (*target == '/')
        cut(&walk->done, 0);
    else
        go_up(walk);
    return ++walk->symlinks <= SYMLINKS_MAX;
}

static bool step(struct walk *walk, const struct mount_table *table)
{
    const char *name = walk->rest;
    size_t len = strcspn(name, "/");

    walk->rest += len + (name[len] == '/');
    if (len <= 2 && strspn(name, ".") == len) {
        if (len == 2)
            go_up(walk);
        return true;
    }
    buf_add(&walk->done, "/", 1);
    buf_add(&walk->done, name, len);

    const struct nfs_mount *mount = mount_table_find(table, walk->done.data);
    walk->mount = mount ? mount : walk->mount;
    return walk->mount || follow_symlink(walk);
}

const struct nfs_mount *mount_table_locate(const struct mount_table *table, const char *path,
                                           char **export_path)
{
    char cwd[PATH_MAX] = "";

    if (!table->count || (*path != '/' && !getcwd(cwd, sizeof cwd)))
        return NULL;
    struct walk walk = { .text = xasprintf("%s/%s", cwd, path) };
    walk.rest = walk.text;
    buf_add(&walk.done, "", 0);
    while (*walk.rest && step(&walk, table))
        continue;
    if (walk.mount && walk.mount->foreign)
        walk.mount = NULL;
    if (walk.mount) {
        const char *top = walk.mount->export_path, *below = walk.done.data + strlen(walk.mount->point);
        *export_path = xasprintf("%s%s", top, below + (*below && ends_with(top, "/")));
    }
    buf_free(&walk.done);
    free(walk.text);
    return walk.mount;
}

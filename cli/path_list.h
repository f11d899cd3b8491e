/* The file of `preload --list`: a path a line, saved in any of the ways that base/text.h reads. */
#pragma once

#include "base/error.h"

enum { LIST_PATHS_MAX = 50000000 };
#define LIST_BYTES_MAX (4 * GIB)

struct path_list {
    const char *name; /* for messages */
    char *text, *rest;
    unsigned line; /* of the path that was handed out last */
};

/* "-" is standard input. */
int path_list_open(struct path_list *list, const char *file, struct error *error);

/* The next path, or NULL. Blank lines are skipped, and blanks around a path too, unless it is in quotes. */
const char *path_list_next(struct path_list *list);
void path_list_close(struct path_list *list);

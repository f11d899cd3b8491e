#include "cli/path_list.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

int path_list_open(struct path_list *list, const char *file, struct error *error)
{
    bool piped = strcmp(file, "-") == 0;

    *list = (struct path_list){ .name = piped ? "standard input" : file };
    int err = text_read_large(piped ? NULL : file, LIST_BYTES_MAX, &list->text, error);
    list->rest = list->text;
    return err;
}

const char *path_list_next(struct path_list *list)
{
    for (char *line; (line = strsep(&list->rest, "\n"));) {
        char *path = text_trim(line);
        size_t len = strlen(path);

        list->line++;
        if (len > 2 && *path == '"' && path[len - 1] == '"') {
            path[len - 1] = '\0';
            return path + 1;
        }
        if (len)
            return path;
    }
    return NULL;
}

void path_list_close(struct path_list *list)
{
    free(list->text);
    *list = (struct path_list){ 0 };
}

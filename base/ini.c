/* inih judges each line and finds its key. As most systems build it, it cuts lines at 200 bytes, sections at
 * 50 and values at " ;", so it sees only the head of a line, and the rest is taken from the line itself. */
#include "base/ini.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { HEAD_MAX = 190, SECTION_MAX = 1024, ENTRIES_MAX = 200000 };

struct reader {
    struct ini *ini;
    const char *section;
    const char *parent; /* the last key with no value, while the lines below it are indented further */
    size_t parent_indent;

    char *text; /* the current line, trimmed */
    size_t indent;
    unsigned line;
};

static struct ini_entry *add_entry(struct reader *reader, const char *section)
{
    struct ini *ini = reader->ini;

    ini->entries = array_grow(ini->entries, ini->count, sizeof *ini->entries);
    ini->entries[ini->count] = (struct ini_entry){ .section = xstrdup(section), .line = reader->line };
    return &ini->entries[ini->count++];
}

static bool add_section(struct reader *reader)
{
    char *end = strchr(reader->text, ']');

    if (!end || end - reader->text > SECTION_MAX)
        return false;
    const char *rest = text_trim(end + 1);
    if (*rest && *rest != '#' && *rest != ';')
        return false;
    *end = '\0';
    reader->section = add_entry(reader, text_trim(reader->text + 1))->section;
    reader->parent = NULL;
    return true;
}

static void set_value(struct ini_entry *entry, const char *value)
{
    size_t len = strlen(value);

    entry->quoted = (*value == '"' || *value == '\'') && strchr(value + 1, *value) == value + len - 1;
    entry->value = entry->quoted ? xstrndup(value + 1, len - 2) : xstrdup(value);
}

static int add_pair(void *context, const char *section UNUSED, const char *name, const char *value UNUSED)
{
    struct reader *reader = context;
    char *separator = strpbrk(reader->text, "=:");

    if (!name || !*name || !separator)
        return 0;
    *separator = '\0';

    struct ini_entry *entry = add_entry(reader, reader->section);
    entry->key = xstrdup(text_trim(reader->text));
    for (char *at = entry->key; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    set_value(entry, text_trim(separator + 1));

    if (reader->parent && reader->indent > reader->parent_indent) {
        entry->parent = xstrdup(reader->parent);
    } else {
        reader->parent = *entry->value || entry->quoted ? NULL : entry->key;
        reader->parent_indent = reader->indent;
    }
    return 1;
}

static bool add_line(struct reader *reader, char *line)
{
    char head[HEAD_MAX];

    reader->text = text_trim(line);
    reader->indent = (size_t)(reader->text - line);
    if (*reader->text == '[')
        return add_section(reader);
    snprintf(head, sizeof head, "%s", reader->text);
    return ini_parse_string(head, add_pair, reader) == 0;
}

static int add_lines(const char *name, char *text, struct ini *ini, struct error *error)
{
    struct reader reader = { .ini = ini, .section = "" };

    for (char *line; (line = strsep(&text, "\n"));) {
        reader.line++;
        if (!add_line(&reader, line))
            return error_set(error, -EINVAL, "%s:%u: expected `key = value`, `[section]` or a # comment",
                             name, reader.line);
        if (ini->count > ENTRIES_MAX)
            return error_set(error, -EINVAL, "%s:%u: more than %d settings: is it the right file?", name,
                             reader.line, ENTRIES_MAX);
    }
    return 0;
}

/* Consumes `text`. */
static int parse(const char *name, char *text, struct ini *ini, struct error *error)
{
    int err = add_lines(name, text, ini, error);

    if (err)
        ini_free(ini);
    free(text);
    return err;
}

int ini_read(const char *path, struct ini *ini, struct error *error)
{
    char *text;
    int err = text_read(path, &text, error);

    *ini = (struct ini){ 0 };
    return err ? err : parse(path, text, ini, error);
}

int ini_read_bytes(const char *name, const void *bytes, size_t len, struct ini *ini, struct error *error)
{
    char *text;
    int err = text_decode(name, bytes, len, &text, error);

    *ini = (struct ini){ 0 };
    return err ? err : parse(name, text, ini, error);
}

void ini_free(struct ini *ini)
{
    for (size_t i = 0; i < ini->count; i++) {
        free(ini->entries[i].section);
        free(ini->entries[i].key);
        free(ini->entries[i].value);
        free(ini->entries[i].parent);
    }
    free(ini->entries);
    *ini = (struct ini){ 0 };
}

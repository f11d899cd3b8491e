#include "cli/config_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

/* A run of entries under one heading. */
struct section {
    const struct ini_entry *first, *end;
};

static bool next_section(const struct config_file *file, struct section *section)
{
    if (!file->ini.count)
        return false;
    const struct ini_entry *last = file->ini.entries + file->ini.count;
    section->first = section->end ? section->end : file->ini.entries;
    if (section->first == last)
        return false;
    for (section->end = section->first + 1; section->end < last && section->end->key;)
        section->end++;
    return true;
}

static bool is_top(const struct section *section)
{
    return !*section->first->section || strcasecmp(section->first->section, "global") == 0;
}

static int at_line(const struct config_file *file, const struct ini_entry *entry, struct error *error)
{
    return error_set(error, -EINVAL, "%s:%u: %s", file->path, entry->line, error->text);
}

/* The value without a comment after it. To be freed. */
static char *bare_value(const struct ini_entry *entry)
{
    const char *value = entry->value;
    const char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;

    if (entry->quoted)
        return xstrdup(value);
    if (closing && strchr("#;", closing[1 + strspn(closing + 1, " \t")]))
        return xstrndup(value + 1, (size_t)(closing - value - 1));

    size_t len = 0;
    while (value[len] && !(strchr("#;", value[len]) && (!len || strchr(" \t", value[len - 1]))))
        len++;
    char *copy = xstrndup(value, len);
    text_trim(copy); /* the front is trimmed already */
    return copy;
}

/* `lines` holds, by row, where each option was set before. */
static int set_entry(const struct ini_entry *entry, struct options *options, enum option_origin origin,
                     unsigned *lines, struct error *error)
{
    const char *key = entry->key + strspn(entry->key, "-");
    const struct option *option = option_find(key);
    char *value = bare_value(entry);
    size_t row = option ? (size_t)(option - option_table) : 0;
    int err;

    if (option == option_find("config"))
        err = error_set(error, -EINVAL, "one configuration file cannot name another");
    else if (option && !*value)
        err = error_set(error, -EINVAL, "%s has no value: give one, or remove the line", option->name);
    else if (option && lines[row] && !(option->flags & OPTION_REPEATS) &&
             strcmp(options->texts[row], value) != 0)
        err =
            error_set(error, -EINVAL, "%s is set on line %u too: keep one of them", option->name, lines[row]);
    else if ((err = options_set(options, origin, key, value, error)) == 0)
        lines[row] = entry->line;
    else if (err == -EPERM)
        error_set(error, err, "%s: move it to the top of the file", error->text);
    free(value);
    return err;
}

static int set_section(const struct config_file *file, const struct section *section, struct options *options,
                       unsigned *lines, struct error *error)
{
    enum option_origin origin = is_top(section) ? FROM_ADMINISTRATOR : FROM_SOURCE;

    for (const struct ini_entry *entry = section->first; entry < section->end; entry++)
        if (entry->key && set_entry(entry, options, origin, lines, error) != 0)
            return at_line(file, entry, error);
    return 0;
}

int config_file_read_top(const struct config_file *file, struct options *options, struct error *error)
{
    unsigned lines[OPTIONS_MAX] = { 0 };
    int err = 0;

    for (struct section section = { 0 }; !err && next_section(file, &section);)
        if (is_top(&section))
            err = set_section(file, &section, options, lines, error);
    return err;
}

static bool sets_source(const struct section *section)
{
    for (const struct ini_entry *entry = section->first; entry < section->end; entry++)
        if (entry->key && strcmp(entry->key + strspn(entry->key, "-"), "source") == 0)
            return true;
    return false;
}

static int read_source(const struct config_file *file, const struct section *section,
                       struct invocation *invocation, struct error *error)
{
    const char *name = section->first->section;
    unsigned lines[OPTIONS_MAX] = { 0 };

    if (invocation->options.backend.source) {
        error_set(error, -EINVAL, "the source at the top needs a section too, now that there are several");
        return at_line(file, section->first, error);
    }
    bool adds = sets_source(section) || !invocation_source(invocation, name);
    if (adds && invocation_add_source(invocation, name, error) != 0)
        return at_line(file, section->first, error);

    struct options *options = &invocation_source(invocation, name)->options;
    int err = set_section(file, section, options, lines, error);
    if (err)
        return err;
    if (!options->backend.source)
        err = error_set(error, -EINVAL, "[%s] has no source: add `source = s3://bucket/prefix`", name);
    return err || options_finish(options, error) != 0 ? at_line(file, section->first, error) : 0;
}

int config_file_read_sources(const struct config_file *file, struct invocation *invocation,
                             struct error *error)
{
    int err = 0;

    for (struct section section = { 0 }; !err && next_section(file, &section);)
        if (!is_top(&section))
            err = read_source(file, &section, invocation, error);
    return err;
}

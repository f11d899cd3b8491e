/* Conveniences on top of jansson. */
#pragma once

#include <jansson.h>

#include "base/log.h"

/* Any bytes as a JSON string for people to read: what is not UTF-8 is escaped as in the log. */
static inline json_t *json_text(const char *text)
{
    struct buf escaped = { 0 };
    json_t *string = json_string(text);

    if (!string) {
        log_escape(&escaped, text);
        string = json_string(escaped.data);
        buf_free(&escaped);
    }
    return string;
}

/* An object's field; 0, false or NULL where it is missing. */
static inline int64_t json_int_at(const json_t *object, const char *field)
{
    return json_integer_value(json_object_get(object, field));
}

static inline bool json_bool_at(const json_t *object, const char *field)
{
    return json_is_true(json_object_get(object, field));
}

static inline const char *json_string_at(const json_t *object, const char *field)
{
    return json_string_value(json_object_get(object, field));
}

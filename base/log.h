/* The log, on standard error. Any thread may write. One call is one line: control characters and
 * malformed UTF-8 are escaped here, so callers pass users' text as it is. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARN, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };
enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

void log_configure(enum log_level level, enum log_format format);
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

struct log_limit {
    nanos since;
    unsigned written, dropped;
};

void log_write_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* A warning that outsiders can provoke: at most 10 lines in 10 seconds from one place in the code. */
#define log_warn_limited(...)                                                                                \
    do {                                                                                                     \
        static struct log_limit limit_;                                                                      \
        log_write_limited(&limit_, LOG_LEVEL_WARN, __VA_ARGS__);                                             \
    } while (0)

/* Visit the latest warnings and errors, oldest first. `visit` must not log. */
void log_recent(void (*visit)(void *context, nanos wall_time, const char *message), void *context);

/* Append `text` as one line of valid UTF-8, with \xNN for each byte that would spoil that. */
void log_escape(struct buf *out, const char *text);

#include "base/log.h"

#include <jansson.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_MAX = 2048, RECENT_MAX = 16, LIMIT_LINES = 10 };
#define LIMIT_PERIOD (10 * SECOND)

static const char *const level_names[] = { "error", "warn", "info", "debug" };
static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static _Atomic enum log_format line_format = LOG_FORMAT_TEXT;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* the ring and every log_limit */
static struct {
    nanos time;
    char *message;
} recent[RECENT_MAX];
static size_t recent_count;

void log_configure(enum log_level level, enum log_format format)
{
    threshold = level;
    line_format = format;
}

void log_escape(struct buf *out, const char *text)
{
    buf_add(out, "", 0);
    for (size_t left = strlen(text), step; left; text += step, left -= step) {
        unsigned char byte = (unsigned char)text[0];
        step = utf8_char_len(text, left);
        bool c1_control = step == 2 && byte == 0xc2 && (unsigned char)text[1] < 0xa0;
        if (step && byte >= ' ' && byte != 0x7f && !c1_control) {
            buf_add(out, text, step);
        } else {
            buf_printf(out, "\\x%02x", byte);
            step = 1;
        }
    }
}

static void remember(nanos time, const char *message)
{
    pthread_mutex_lock(&lock);
    size_t slot = recent_count++ % RECENT_MAX;
    free(recent[slot].message);
    recent[slot].time = time;
    recent[slot].message = xstrdup(message);
    pthread_mutex_unlock(&lock);
}

static void print_line(enum log_level level, nanos time, const char *message)
{
    time_t seconds = time / SECOND;
    struct tm utc;
    char stamp[48];

    size_t len = strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &utc));
    snprintf(stamp + len, sizeof stamp - len, ".%03dZ", (int)(time % SECOND / MILLISECOND));
    if (line_format == LOG_FORMAT_TEXT) {
        fprintf(stderr, "%s %s: %s\n", stamp, level_names[level], message);
        return;
    }
    json_t *record = json_pack("{ssssss}", "time", stamp, "level", level_names[level], "message", message);
    char *line = json_dumps(record, JSON_COMPACT);
    if (line)
        fprintf(stderr, "%s\n", line);
    free(line);
    json_decref(record);
}

PRINTF_LIKE(3, 0) static void emit(enum log_level level, unsigned dropped, const char *format, va_list args)
{
    char raw[MESSAGE_MAX];
    struct buf message = { 0 };
    nanos time = clock_wall();

    if (level > threshold && level > LOG_LEVEL_WARN)
        return;
    vsnprintf(raw, sizeof raw, format, args);
    log_escape(&message, raw);
    if (dropped)
        buf_printf(&message, " (%u more like this were not logged)", dropped);
    if (level <= LOG_LEVEL_WARN)
        remember(time, message.data);
    if (level <= threshold)
        print_line(level, time, message.data);
    buf_free(&message);
}

void log_write(enum log_level level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    emit(level, 0, format, args);
    va_end(args);
}

void log_write_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
{
    nanos now = clock_now();
    va_list args;

    pthread_mutex_lock(&lock);
    if (!limit->written || now - limit->since > LIMIT_PERIOD) {
        limit->since = now;
        limit->written = 0;
    }
    bool allowed = limit->written < LIMIT_LINES;
    unsigned dropped = limit->dropped;
    limit->written += allowed;
    limit->dropped = allowed ? 0 : dropped + 1;
    pthread_mutex_unlock(&lock);

    if (allowed) {
        va_start(args, format);
        emit(level, dropped, format, args);
        va_end(args);
    }
}

void log_recent(void (*visit)(void *context, nanos wall_time, const char *message), void *context)
{
    pthread_mutex_lock(&lock);
    for (size_t i = recent_count - MIN(recent_count, RECENT_MAX); i < recent_count; i++)
        visit(context, recent[i % RECENT_MAX].time, recent[i % RECENT_MAX].message);
    pthread_mutex_unlock(&lock);
}

#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

int error_set(struct error *error, int code, const char *format, ...)
{
    struct error fresh; /* the arguments may point into `error` */
    va_list args;

    va_start(args, format);
    vsnprintf(fresh.text, sizeof fresh.text, format, args);
    va_end(args);
    if (error)
        *error = fresh;
    return code;
}

/* For tests that need files: a fresh directory, which is also the working directory. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define assert_contains(text, part)                                                                          \
    do {                                                                                                     \
        if (!strstr(text, part))                                                                             \
            fail_msg("\"%s\" is not in \"%s\"", part, text);                                                 \
    } while (0)

/* Returns its path, for scratch_leave. */
static inline char *scratch_enter(void)
{
    char *path = xasprintf("%s/bucketnfs-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");

    assert_non_null(mkdtemp(path));
    assert_int_equal(chdir(path), 0);
    return path;
}

static inline int scratch_remove_one(const char *path, const struct stat *stat UNUSED, int kind UNUSED,
                                     struct FTW *where UNUSED)
{
    return remove(path);
}

static inline void scratch_leave(char *path)
{
    assert_int_equal(chdir("/"), 0);
    assert_int_equal(nftw(path, scratch_remove_one, 16, FTW_DEPTH | FTW_PHYS), 0);
    free(path);
}

static inline void scratch_write(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

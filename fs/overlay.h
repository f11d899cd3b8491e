#pragma once

#include "fs/dir.h"

static inline nanos overlay_void_at(UNUSED const struct export *export, UNUSED uint64_t place_id)
{
    return 0;
}
static inline void overlay_dir_changed(UNUSED struct dir *dir)
{
}
static inline bool overlay_explains(UNUSED const struct dir *dir, UNUSED const struct entry *entry,
                                    UNUSED bool old)
{
    return false;
}
static inline void overlay_check_listing(UNUSED struct dir *dir, UNUSED const struct listing *listing)
{
}

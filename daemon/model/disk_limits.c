#include "daemon/model/disk_limits.h"

#include <inttypes.h>
#include <stdlib.h>

#define MIB(bytes) ((double)(bytes) / (1024 * 1024))

void disk_use_clear(struct disk_use *use)
{
    for (size_t i = 0; i < use->job_count; i++)
        free(use->jobs[i].name);
    free(use->jobs);
    free(use->unsaved);
    *use = (struct disk_use){0};
}

bool disk_limits_have_reserve(const struct disk_limits *limits)
{
    return limits->reserve_bytes || limits->reserve_percent;
}

uint64_t disk_limits_reserve_bytes(const struct disk_limits *limits, struct disk_space space)
{
    return limits->reserve_bytes + space.total_bytes / 100 * limits->reserve_percent;
}

/* Some file systems give no size, and then nothing is known. */
bool disk_limits_check_reserve(const struct disk_limits *limits, struct disk_space space,
                               uint64_t bytes, struct error *error)
{
    uint64_t reserve = disk_limits_reserve_bytes(limits, space);
    if (!space.total_bytes || (space.free_bytes >= reserve && bytes <= space.free_bytes - reserve))
        return true;
    if (!bytes)
        return fail(error, ERROR_NO_SPACE,
                    "it leaves %.1f MiB free, and disk-reserve is %.1f MiB; `epochctl status` "
                    "shows what fills the disk",
                    MIB(space.free_bytes), MIB(reserve));
    return fail(error, ERROR_NO_SPACE,
                "it needs %.1f MiB, but %.1f MiB are free and disk-reserve is %.1f MiB; `epochctl "
                "status` shows what fills the disk",
                MIB(bytes), MIB(space.free_bytes), MIB(reserve));
}

bool disk_limits_check_quota(const struct disk_limits *limits, uint32_t uid, uint64_t used_bytes,
                             uint64_t bytes, struct error *error)
{
    uint64_t quota = limits->quota_bytes;
    return !quota || (used_bytes <= quota && bytes <= quota - used_bytes) ||
           fail(error, ERROR_NO_SPACE,
                "it needs %.1f MiB, but uid %" PRIu32 " already takes %.1f MiB of a quota of %.1f "
                "MiB; remove checkpoints with `epochctl rm`, or ask for a larger user-disk",
                MIB(bytes), uid, MIB(used_bytes), MIB(quota));
}

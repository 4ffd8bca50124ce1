#include "tests/sim/tally.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "daemon/base/memory.h"

static const char *const names[OCCASION_COUNT] = {
    [FAULT_KILLED_WORKER] = "killed workers",
    [FAULT_KILLED_LAUNCH] = "killed launches",
    [FAULT_SUSPENDED_WORKER] = "suspended workers",
    [FAULT_STALE_LAUNCH] = "stale launches",
    [FAULT_SECOND_LAUNCH] = "second launches",
    [FAULT_DROPPED_CONNECTION] = "dropped connections",
    [FAULT_CRASH] = "daemon crashes",
    [FAULT_POWER_CUT] = "power cuts",
    [FAULT_RESTART] = "graceful restarts",
    [FAULT_FREEZE] = "frozen daemons",
    [FAULT_WIPE] = "wiped disks",
    [FAULT_CORRUPT_PART] = "corrupted parts",
    [FAULT_VANISHED_PART] = "vanished parts",
    [FAULT_PARTITION] = "partitions",
    [FAULT_ONE_WAY_PARTITION] = "one-way partitions",
    [FAULT_RESET_LINK] = "reset links",
    [FAULT_CATALOG_OUTAGE] = "catalog outages",
    [FAULT_UNMOUNTED_ARCHIVE] = "unmounted archives",
    [FAULT_FOREIGN_ARCHIVE] = "foreign archives mounted",
    [FAULT_SECOND_CLUSTER] = "second clusters on the archive",
    [FAULT_HUNG_DISK] = "hung disks",
    [FAULT_CLONE] = "cloned nodes",
    [FAULT_SWAPPED_ADDRESSES] = "swapped addresses",
    [FAULT_CLOCK_JUMP] = "clock jumps",
    [FAULT_SLOW_MESSAGE] = "slow messages",
    [FAULT_SLOW_TASK] = "slow tasks",
    [FAULT_FAILED_TASK] = "failed tasks",
    [FAULT_SLOW_QUERY] = "slow queries",
    [FAULT_FAILED_QUERY] = "failed queries",
    [FAULT_LOST_REPLY] = "swaps whose reply was lost",
    [FAULT_LATE_SWAP] = "swaps made after they had failed",
    [SEEN_COMMIT] = "commits",
    [SEEN_COMMIT_IN_DOUBT] = "commits in doubt",
    [SEEN_COMMIT_AFTER_RESUMING] = "commits under a restarted coordinator",
    [SEEN_FAILED_SAVE] = "failed saves",
    [SEEN_REPLACED_SNAPSHOT] = "replaced snapshots",
    [SEEN_REPLACED_STAGED] = "staged snapshots replaced",
    [SEEN_CRASH_COMMIT] = "staged snapshots committed after a crash",
    [SEEN_RESTORE_FROM_MEMORY] = "parts restored from memory",
    [SEEN_SAVE_POINT] = "saves agreed by poll",
    [SEEN_PRUNING] = "pruned checkpoints",
    [SEEN_DELETION] = "deleted checkpoints",
    [SEEN_FINAL_STATE] = "final states",
    [SEEN_RELEASE] = "final states released by a clean exit",
    [SEEN_EXPIRY] = "expired checkpoints",
    [SEEN_SCRUB] = "scrubbed parts",
    [SEEN_INDEX_CHANGES] = "indexes written as changes",
    [SEEN_REJECTION] = "rejected checkpoints",
    [SEEN_RESTORE] = "restores",
    [SEEN_RESHARDING] = "restores with another world size",
    [SEEN_FALLBACK] = "fallbacks past damage",
    [SEEN_UNAVAILABLE] = "restores that gave Unavailable",
    [SEEN_LOST] = "restores that gave Lost",
    [SEEN_FENCED_WORKER] = "fenced workers",
    [SEEN_FENCED_SWAP] = "swaps of a superseded attempt",
    [SEEN_BUSY] = "joins that gave Busy",
    [SEEN_TIMEOUT] = "time-outs",
    [SEEN_READ] = "reads",
    [SEEN_REPAIR] = "copies made by repair",
    [SEEN_DRAINED_COPY] = "copies moved by a drain",
    [SEEN_ARCHIVING] = "archived checkpoints",
    [SEEN_UNARCHIVING] = "parts taken from the archive",
    [SEEN_UNSYNCED_LOSS] = "unsynced changes undone",
    [SEEN_SHORT_GRACE] = "saves that outlived all their workers",
    [SEEN_REBUILD] = "lost catalogs rebuilt",
    [SEEN_TAKEOVER] = "archives taken over",
    [SEEN_LOST_ARCHIVE] = "archives lost to a second cluster",
    [SEEN_NEW_IDENTITY] = "clones that took a new identity",
    [SEEN_STEP] = "steps of a core",
};

static uint64_t *counts;

void tally_open(void)
{
    void *shared = mmap(NULL, OCCASION_COUNT * sizeof *counts, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    counts = memory_require(shared == MAP_FAILED ? NULL : shared);
}

void tally(enum occasion occasion)
{
    counts[occasion]++;
}

const char *tally_name(enum occasion occasion)
{
    return names[occasion];
}

void tally_print(void)
{
    for (size_t i = 0; i < OCCASION_COUNT; i++)
        printf("%12" PRIu64 " %s\n", counts[i], names[i]);
}

bool tally_is_complete(void)
{
    bool complete = true;
    for (size_t i = 0; i < OCCASION_COUNT; i++) {
        if (counts[i] == 0)
            printf("never reached: %s\n", names[i]);
        complete &= counts[i] > 0;
    }
    return complete;
}

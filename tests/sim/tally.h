/* What the runs have reached. A simulation that never gets somewhere proves nothing about it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum occasion {
    /* Faults that strike at some moment. */
    FAULT_KILLED_WORKER,
    FAULT_KILLED_LAUNCH,
    FAULT_SUSPENDED_WORKER,
    FAULT_STALE_LAUNCH,
    FAULT_SECOND_LAUNCH,
    FAULT_DROPPED_CONNECTION,
    FAULT_CRASH,
    FAULT_POWER_CUT,
    FAULT_RESTART,
    FAULT_FREEZE,
    FAULT_WIPE,
    FAULT_CORRUPT_PART,
    FAULT_VANISHED_PART,
    FAULT_PARTITION,
    FAULT_ONE_WAY_PARTITION,
    FAULT_RESET_LINK,
    FAULT_CATALOG_OUTAGE,
    FAULT_UNMOUNTED_ARCHIVE,
    FAULT_FOREIGN_ARCHIVE,
    FAULT_SECOND_CLUSTER,
    FAULT_HUNG_DISK,
    FAULT_CLONE,
    FAULT_SWAPPED_ADDRESSES,
    FAULT_CLOCK_JUMP,
    SUDDEN_FAULT_COUNT,

    /* Faults that befall one message, task or query in so many. */
    FAULT_SLOW_MESSAGE = SUDDEN_FAULT_COUNT,
    FAULT_SLOW_TASK,
    FAULT_FAILED_TASK,
    FAULT_SLOW_QUERY,
    FAULT_FAILED_QUERY,
    FAULT_LOST_REPLY,
    FAULT_LATE_SWAP,
    FAULT_COUNT,

    SEEN_COMMIT = FAULT_COUNT,
    SEEN_COMMIT_IN_DOUBT,
    SEEN_COMMIT_AFTER_RESUMING,
    SEEN_FAILED_SAVE,
    SEEN_REPLACED_SNAPSHOT,
    SEEN_REPLACED_STAGED,
    SEEN_CRASH_COMMIT,
    SEEN_RESTORE_FROM_MEMORY,
    SEEN_SAVE_POINT,
    SEEN_PRUNING,
    SEEN_DELETION,
    SEEN_FINAL_STATE,
    SEEN_RELEASE,
    SEEN_EXPIRY,
    SEEN_SCRUB,
    SEEN_INDEX_CHANGES,
    SEEN_REJECTION,
    SEEN_RESTORE,
    SEEN_RESHARDING,
    SEEN_FALLBACK,
    SEEN_UNAVAILABLE,
    SEEN_LOST,
    SEEN_FENCED_WORKER,
    SEEN_FENCED_SWAP,
    SEEN_BUSY,
    SEEN_TIMEOUT,
    SEEN_READ,
    SEEN_REPAIR,
    SEEN_DRAINED_COPY,
    SEEN_ARCHIVING,
    SEEN_UNARCHIVING,
    SEEN_UNSYNCED_LOSS,
    SEEN_SHORT_GRACE,
    SEEN_REBUILD,
    SEEN_TAKEOVER,
    SEEN_LOST_ARCHIVE,
    SEEN_NEW_IDENTITY,
    SEEN_STEP,
    OCCASION_COUNT,
};

/* The counts are shared with the processes that are forked after this. */
void tally_open(void);
void tally(enum occasion occasion);
const char *tally_name(enum occasion occasion);
void tally_print(void);
/* Names what was never reached. */
bool tally_is_complete(void);

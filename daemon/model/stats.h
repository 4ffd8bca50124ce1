/* What a node can say of itself at once, for monitoring. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/model/goodput.h"

/* Since the daemon started. Each event is counted by one node only. */
struct counters {
    /* As a coordinator. */
    uint64_t attempts, commits, replaced_saves, restores, failed_restores;
    uint64_t unwritten_snapshots; /* staged, and replaced by the next */
    uint64_t failed_saves[ERROR_CODE_COUNT];
    uint64_t commit_ms; /* in all, from the first hand-over of a save to its commit */

    /* As whoever has changed a job's record. */
    struct goodput_totals goodput;

    /* As a node. */
    uint64_t written_bytes, fetched_bytes, scrubbed_bytes;
    uint64_t damaged_parts, repaired_parts, expired_jobs;
    uint64_t refused_connections;
    uint64_t archived_checkpoints, archived_bytes, failed_archivings;
};

struct user_stats {
    uint32_t uid;
    uint64_t disk_bytes, snapshot_bytes, connections;
};

/* Of a job that this node coordinates or keeps, so that no two nodes report the same job. */
struct job_stats {
    uint32_t uid;
    char *name;
    bool running;
    int64_t started_ms; /* the Unix time of its first launch since it saved */
    int64_t saved_ms;   /* and of that, or 0 */
    uint32_t copies,
        wanted_copies; /* of its newest checkpoint, on nodes that are up and not volatile */
    /* While its newest is not in the archive, the Unix time of the newest that is; otherwise 0. */
    int64_t archived_until_ms;
    uint32_t stalled_ranks;
    uint32_t failures_in_a_row; /* of its launches, with no commit in between */
    int64_t last_active_ms;
    uint32_t failed_saves; /* since its last commit */
    uint64_t bytes;        /* of one copy of all its checkpoints */
};

struct stats {
    struct counters counters;
    struct error problem;         /* why no job can start or commit here, if none can */
    struct error archive_problem; /* why the archive cannot be used here; jobs go on */
    struct error disk_problem;    /* set while this node's disk is stuck */
    struct names slow_nodes;      /* that have held up its saves, and are avoided */
    bool stopping;
    bool is_volatile, archive_is_volatile; /* the state directory, or the archive, is in memory */
    int64_t started_ms;                    /* Unix time */
    uint32_t connections, workers, running_jobs, saves_in_flight;
    uint32_t nodes_up, nodes_down; /* as far as this node has cause to know */
    uint64_t snapshot_bytes, snapshot_budget_bytes, resident_bytes;
    uint64_t disk_free_bytes, disk_total_bytes, disk_reserve_bytes; /* a few seconds old */

    struct user_stats *users;
    size_t user_count;
    struct job_stats *jobs; /* only from core_list_jobs() */
    size_t job_count;
};

void stats_clear(struct stats *stats);

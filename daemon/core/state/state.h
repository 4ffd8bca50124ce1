/* The state of a core, and the ways in which its parts emit actions. Private to daemon/core. */
#pragma once

#include "common/error.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/nodes.h"
#include "daemon/core/state/wall_clock.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/event.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/settings.h"
#include "daemon/model/stats.h"
#include "daemon/model/task.h"

enum {
    /* How finely deadlines are kept. */
    TICK_MS = 200,
    IDLE_TICK_MS = 1000,
};

struct local_job;
struct session;

struct core {
    struct core_settings settings;
    struct moment now, started;
    struct wall_clock wall_clock;
    int64_t ticked_ms;
    uint32_t last_serial;
    bool is_ready;         /* it has said so */
    int64_t stop_asked_ms; /* or 0 */
    bool stopping;         /* its workers are sent away */
    bool has_sent_away;    /* some, which will come back to the next daemon */
    bool has_archived_last, winding_down;
    bool has_left_unarchived; /* for want of time */
    bool has_lost_staged;     /* since it was told to stop */
    int64_t disk_progressed_ms;
    bool disk_progressed; /* some task made progress before this tick */
    struct counters counters;

    struct action *actions;
    size_t action_count, actions_taken;
    /* Work that a lower layer asks of a higher one. core_step() does it before it returns. */
    struct {
        bool membership_sync;       /* there may be something to record in the catalog */
        bool reconcile_all;         /* the catalog, the archive or this node has changed */
        struct nodes changed_nodes; /* others, which are back or have a new record */
        bool request_retry;         /* a request that waits may now be served */
    } due;
    /* Registered by core_new(), so that replica/ need not know of maintenance/. */
    void (*reconcile)(struct core *core, struct local_job *local_job);

    struct list tasks;         /* in flight */
    size_t queries;            /* in flight */
    int64_t catalog_failed_ms; /* when one last found it out of reach */
    struct error disk_problem; /* set while this node's disk is stuck */

    /* As a member of the cluster. */
    uint64_t catalog; /* the identity of the one that the store belongs to */
    struct membership *membership;
    struct registration *registration;
    struct known_nodes *known_nodes;
    struct archive_monitor *archive_monitor;
    struct lease_tracker *archive_leases;
    struct last_archiving *last_archiving; /* during a stop, or NULL */
    bool is_scrubbing_archive;
    struct {
        bool busy;
        bool is_wanted; /* for a job whose rows are damaged, which stops no other */
        int64_t retry_at_ms, delay_ms;
        struct error error; /* of the last */
    } auto_rebuild;
    struct {
        bool begun, stale, busy, watching;
        bool was_cut_off; /* from the catalog, since it last read the membership */
        int64_t retry_at_ms;
    } membership_sync;
    struct {
        size_t gone; /* nodes, when it last began */
        bool busy;
        int64_t retry_at_ms;
        uint64_t generation; /* of the archive */
    } orphan_search;
    struct list rpcs, replications, drains, adoptions;
    struct map rpcs_by_id;
    struct job_table audiences_by_job;
    struct census *census; /* NULL until it is first taken */

    /* As a node. */
    struct session **by_connection;
    size_t connection_capacity, connection_count;
    struct list sessions, groups, leases, remote_leases, readers, record_watches, fetches,
        replica_requests, local_jobs;
    struct list inventories, accounts, leftovers, released_jobs;
    struct job_table groups_by_job, leases_by_job, local_jobs_by_job, released_by_job;
    struct map accounts_by_uid, remote_leases_by_id;
    struct multimap fetches_by_part;
    size_t local_job_count, busy_local_jobs;
    uint64_t snapshot_bytes;
    struct list residents; /* oldest first */
    size_t slot_fds;
    bool is_measuring_memory;
    struct disk_space disk; /* as last measured */
    int64_t measure_at_ms;
    struct scrub *scrub; /* under way, or NULL */

    struct {
        size_t awaited_nodes; /* on the catalog's node */
        uint64_t caller, rpc; /* on any other, or 0 */
    } catalog_stop;

    /* As a coordinator. */
    struct list takeovers, attempts, exits, unrecorded_ends;
    struct job_table takeovers_by_job, attempts_by_job;
};

/* Ends any work in the background. The code of `error` is ERROR_NONE on success. */
typedef void completion(struct core *core, void *owner, const struct error *error);

static inline int64_t core_to_unix_ms(const struct core *core, int64_t steady_ms)
{
    return core->now.unix_ms - (core->now.steady_ms - steady_ms);
}

/* Whether this node has, or is starting, an attempt of the job. */
bool core_is_coordinating(const struct core *core, const struct job *job);
/* Whether the workers of this node's last daemon may still be on their way to this one. */
bool core_may_get_workers_back(const struct core *core);

/* Whether a task is removing that checkpoint from this node. */
bool core_is_removing(const struct core *core, const struct job *job, struct checkpoint_ref ref);
/* Not 0, and never given before, on any node. */
uint64_t core_new_id(struct core *core);

void emit(struct core *core, struct action action);

/* `job` may be NULL. */
PRINTF_LIKE(4)
void emit_log(struct core *core, int priority, const struct job *job, const char *format, ...);
/* The same, where more is known than the job, which this fills in. */
PRINTF_LIKE(5)
void emit_log_about(struct core *core, int priority, const struct job *job, struct subject subject,
                    const char *format, ...);

/* An initializer: `PEER(VOTE, vote, &vote)`. emit_to_peer() fills in the rest. */
#define PEER(KIND, field, body)                                                                    \
    (&(Pb__Peer)MESSAGE(peer, .body_case = PB__PEER__BODY_##KIND, .field = (body)))
/* `job` may be NULL. */
void emit_to_peer(struct core *core, uint64_t node, const struct job *job, uint64_t attempt,
                  Pb__Peer *message);

typedef void task_done(struct core *core, struct task *task);
/*
 * Emits a task, to be filled in before this step ends. It is freed after `done` has seen it.
 * Without `done`, a failure is logged. `job` may be NULL.
 */
struct task *emit_task(struct core *core, enum task_kind kind, const struct job *job,
                       task_done *done, void *owner);
void task_finish(struct core *core, struct task *task);
/* For clean-up, whose failure stops nothing. */
void task_log_failure(struct core *core, struct task *task);

typedef void query_done(struct core *core, struct query *query);
void emit_query(struct core *core, struct query *query, query_done *done, void *owner);
void query_finish(struct core *core, struct query *query);

/* One row of a table of legal state changes, indexed by state. */
struct state_rule {
    const char *name;
    unsigned next; /* a union of STATE() */
};

#define STATE(state) (1U << (state))

/* Asserts that the change is legal, traces it, and returns `to`. */
unsigned state_move(struct core *core, const struct job *job, const struct state_rule *rules,
                    unsigned from, unsigned to);

/*
 * A job that this node has something of. Each change to it is announced, and for all that such
 * messages can miss, the node reconciles: it compares its store with the catalog.
 */
#pragma once

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/replica/local_index.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct local_job {
    struct list in_core, in_job, waiters;
    struct job job;
    struct local_index index;
    int64_t awaited_revision; /* its excerpt is known to be behind until it has this one */
    bool wants_reconcile, wants_check, busy, progressed;
    bool is_check;         /* the reconcile under way is for local_job_check() alone */
    bool has_heard;        /* its excerpt has moved on since that began */
    int64_t reconciled_ms; /* orders the core's list, so that those which are due come first */
    int64_t retry_at_ms;   /* or 0 */
    struct scan scan;      /* of the reconcile under way */
    struct error reconcile_error; /* of the last */
    bool is_unused;               /* the last found nothing to look after */
    bool evicting;                /* a copy that it is not to hold */
    bool is_settled; /* the last left nothing to do, until a node in `concerns` changes */
    struct checkpoint_ref *stored; /* the directories that the last index met */
    size_t stored_count;
    uint64_t archive_recoveries; /* that it has acted on */
    struct nodes concerns;

    /* For its maintainer. */
    struct summary summary;
    bool is_maintainer; /* as of the last reconcile */
    bool repairing, archiving;
    uint64_t unrepairable; /* the last id that a repair failed on; newer ones wait for older ones */
    uint64_t archived_sequence;
    size_t archive_turn;
    bool archive_again; /* it was due while a pass was under way */
    int64_t archive_scanned_ms;
    struct {
        uint64_t id; /* the newest, or 0 */
        int64_t since_ms;
    } missing_in_archive; /* checkpoints that the archive should have, and does not show */
};

/* Call it after storing anything. It stays for as long as reconciles find something to look after.
 */
struct local_job *local_job_open(struct core *core, const struct job *job);
/* Gives NULL if there is none. */
struct local_job *local_job_find(const struct core *core, const struct job *job);
/* Whether the job's user is below LIMIT_JOBS here, without it. */
bool local_jobs_have_room(const struct core *core, const struct job *job, struct error *error);

/* Whether workers on this node are in one of its attempts. */
bool local_job_has_workers(const struct core *core, const struct local_job *local_job);

void local_job_receive(struct core *core, const struct job *job, const Pb__Excerpt *message);
void local_job_reconcile(struct core *core, const struct job *job);
/* A reconcile that reads only the job's record, and puts off whatever needs its ledger. */
void local_job_check(struct core *core, const struct job *job);
/* Calls back, perhaps at once, when the above have all been done. */
void local_job_await(struct core *core, const struct job *job, bool *progressed, completion *ready,
                     void *owner);

/* In the background, a few jobs at a time. */
void local_job_reconcile_soon(struct core *core, const struct job *job);
/* The same after a failure time-out. */
void local_job_retry(const struct core *core, struct local_job *local_job);
/* Unless it knows that it is the job's maintainer. */
void local_job_remind(struct core *core, const struct job *job);
void local_jobs_reconcile_soon(struct core *core);
/* Only those jobs to which a change of these nodes may matter. */
void local_jobs_note_nodes(struct core *core, const struct nodes *changed);

/* Ends what core->reconcile began. */
void local_job_reconciled(struct core *core, struct local_job *local_job,
                          const struct error *error);

void local_jobs_tick(struct core *core);
void local_jobs_free(struct core *core);

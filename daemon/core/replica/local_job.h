/*
 * A job that this node has something of. Its coordinator sends a index after each change, and for
 * all that such news can miss, the node patrols: it compares its store with the catalog.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"

struct local_job {
    struct list in_core, in_job, waiters;
    struct job job;
    Pb__JobIndex *news;
    bool wants_reconcile, busy, progressed;
    int64_t reconciled_ms; /* orders the core's list, so that those which are due come first */
    struct scan scan;      /* of the patrol under way */
    struct error trouble;  /* of the last */
    bool vacant;           /* the last found nothing to look after */
    bool eviction;         /* a copy that it is not to hold */
    struct checkpoint_ref *stored; /* the directories that the last index met */
    size_t stored_count;
    uint64_t archive_recoveries; /* that it has acted on */

    /* For its maintainer. */
    struct summary summary;
    bool repairing, archiving;
    uint64_t unrepairable; /* the last id that a repair failed on; newer ones wait for older ones */
    uint64_t archived_sequence;
    size_t archive_turn;
    bool archive_again; /* it was due while a pass was under way */
    int64_t archive_scanned_ms;
    struct {
        uint64_t id; /* the newest, or 0 */
        int64_t since_ms;
    } unshown; /* checkpoints that the archive should have, and does not show */
};

typedef void local_job_ready(struct core *core, void *owner, const struct error *reconcile_error);

/* Call it after storing anything. It stays for as long as patrols find something to look after. */
struct local_job *local_job_open(struct core *core, const struct job *job);
/* Gives NULL if there is none. */
struct local_job *local_job_find(const struct core *core, const struct job *job);
/* Whether the job's user is below LIMIT_JOBS here, without it. */
bool local_jobs_have_room(const struct core *core, const struct job *job, struct error *error);

void local_job_apply_index(struct core *core, const struct job *job, const Pb__JobIndex *index);
void local_job_reconcile(struct core *core, const struct job *job);
/* Calls back, perhaps at once, when the above have all been done. */
void local_job_await(struct core *core, const struct job *job, bool *progressed,
                     local_job_ready *ready, void *owner);

/* In the background, a few jobs at a time. */
void local_job_reconcile_soon(struct core *core, const struct job *job);
void local_jobs_reconcile_soon(struct core *core);
/* Has those nodes do so. */
void announce_reconcile(struct core *core, const struct job *job, const struct nodes *nodes);

/* Sends the ledger's index to its holders and to `others`, which it adds them to. */
void announce_index(struct core *core, const struct job *job, const struct ledger *ledger,
                    struct nodes *others);

void local_jobs_tick(struct core *core);
void local_jobs_free(struct core *core);

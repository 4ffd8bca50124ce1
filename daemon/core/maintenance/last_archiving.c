/*
 * A cluster is often stopped all at once, and its disks are then lost. So each holder of such a
 * checkpoint stays to upload its share, the job's maintainer to lead that, and the catalog's host
 * to record it. All of them read the job's ledger until it shows the result.
 */
#include "daemon/core/maintenance/last_archiving.h"

#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/cluster/trust.h"
#include "daemon/core/maintenance/archiver.h"
#include "daemon/core/maintenance/maintainer.h"
#include "daemon/core/replica/archive_copy.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

enum {
    /* Enough to hear of a mount that many lack, without a message for each of thousands. */
    PROBED_HOLDERS = 16,
    /* What we know of another node may be old, so a probe gets this long to correct it. */
    SECOND_LOOK_MS = 1000,
};

struct awaited {
    struct list link;
    struct job job;
    uint64_t last_id; /* when the wait began */
    bool is_reading;
    int64_t remind_at_ms;
    int64_t give_up_at_ms; /* 0 unless it seems that it cannot be archived */
};

struct last_archiving {
    int64_t deadline_ms;
    size_t queries;
    struct list jobs;
};

static void end_if_done(struct core *core)
{
    if (core->last_archiving->queries || !list_is_empty(&core->last_archiving->jobs))
        return;
    free(core->last_archiving);
    core->last_archiving = NULL;
}

static void stop_waiting(struct core *core, struct awaited *awaited, const char *why)
{
    if (why)
        emit_log(core, LOG_WARNING, &awaited->job,
                 "stopping before its newest checkpoint is archived: %s", why);
    list_remove(&awaited->link);
    free(awaited);
}

/* A job that goes on elsewhere always has a newer one to archive. */
static bool has_caught_up(const struct awaited *awaited, const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++)
        if (ledger->commits[i]->checkpoint->id > awaited->last_id &&
            ledger->commits[i]->archival == PB__ARCHIVAL__ARCHIVED)
            return true;
    return false;
}

/* Its reply says whether it has the archive. */
static void probe(struct core *core, uint64_t node)
{
    if (node != core->settings.node && !peer_is_gone(core, node))
        rpc_send(core, node, NULL, PEER(PROBE, probe, EMPTY_MESSAGE), NULL);
}

static void probe_helpers(struct core *core, const Pb__CommitRecord *commit, uint64_t maintainer)
{
    probe(core, maintainer);
    for (size_t i = 0; i < commit->n_holdings; i++) {
        const struct peer *peer = membership_find(core->membership, commit->holdings[i]->node);
        if (i < PROBED_HOLDERS || (peer && peer->lacks_archive))
            probe(core, commit->holdings[i]->node);
    }
}

static void review(struct core *core, struct awaited *awaited, const struct ledger *ledger)
{
    const Pb__CommitRecord *next = archiver_next(core, ledger);
    if (!next && archiver_owes_index(core, ledger) && !archive_is_missing(core)) {
        archiver_review(core, local_job_open(core, &awaited->job), ledger);
        return;
    }
    if (!next || has_caught_up(awaited, ledger)) {
        stop_waiting(core, awaited, NULL);
        return;
    }
    uint64_t maintainer = maintainer_of(core, ledger);
    const struct peer *peer = membership_find(core->membership, maintainer);
    bool is_own = maintainer == core->settings.node;
    if (archive_copy_is_possible(core, next) &&
        !(is_own ? archive_is_missing(core) : peer && peer->lacks_archive)) {
        awaited->give_up_at_ms = 0;
    } else if (!awaited->give_up_at_ms) {
        awaited->give_up_at_ms = core->now.steady_ms + SECOND_LOOK_MS;
        probe_helpers(core, next, maintainer);
    } else if (core->now.steady_ms >= awaited->give_up_at_ms) {
        stop_waiting(core, awaited, "a node that it needs is down, or lacks the archive");
        return;
    }
    if (is_own) {
        archiver_review(core, local_job_open(core, &awaited->job), ledger);
    } else if (core->now.steady_ms >= awaited->remind_at_ms) {
        awaited->remind_at_ms = core->now.steady_ms + IDLE_TICK_MS;
        announce_reconcile(core, &awaited->job, &(struct nodes){&maintainer, 1});
        probe_helpers(core, next, maintainer);
    }
}

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct awaited *awaited = owner;
    awaited->is_reading = false;
    core->last_archiving->queries--;
    if (error->code)
        stop_waiting(core, awaited, error->text);
    else
        review(core, awaited, ledger);
    end_if_done(core);
}

/* The others need the catalog's host until they have recorded their uploads. */
static bool concerns_us(const struct core *core, const struct ledger *ledger)
{
    SCOPED(nodes_clear) struct nodes holders = {0};
    ledger_add_holders(ledger, &holders);
    return core->settings.serves_catalog || ledger->record->coordinator == core->settings.node ||
           nodes_contain(&holders, core->settings.node);
}

static void listed(struct core *core, struct query *query)
{
    core->last_archiving->queries--;
    if (query->error.code)
        emit_log(core, LOG_WARNING, NULL, "stopping without archiving: %s", query->error.text);
    SCOPED(ledger_clear) struct ledger ledger = {0};
    for (size_t next = 0; next < query->row_count;) {
        if (!ledger_load_next(&ledger, query, &next, &(struct error){0}) ||
            !(archiver_next(core, &ledger) ? concerns_us(core, &ledger)
                                           : archiver_owes_index(core, &ledger)))
            continue;
        struct awaited *awaited = memory_new(struct awaited);
        job_init(&awaited->job, ledger.record->uid, ledger.record->name);
        awaited->last_id = ledger.record->last_id;
        list_append(&core->last_archiving->jobs, &awaited->link);
        review(core, awaited, &ledger);
    }
    end_if_done(core);
}

void last_archiving_begin(struct core *core, int64_t deadline_ms)
{
    if (!core->membership->archive_label || trust_check(core, &(struct error){0}) != TRUST_GIVEN)
        return;
    struct last_archiving *last = core->last_archiving = memory_new(struct last_archiving);
    *last = (struct last_archiving){.deadline_ms = deadline_ms, .queries = 1};
    list_init(&last->jobs);
    emit_query(core, ledger_query_all(core->catalog, NULL), listed, NULL);
}

void last_archiving_tick(struct core *core)
{
    struct last_archiving *last = core->last_archiving;
    if (!last)
        return;
    list_each (struct awaited, awaited, &last->jobs, link) {
        if (awaited->is_reading)
            continue;
        if (core->now.steady_ms >= last->deadline_ms) {
            core->has_left_unarchived = core->has_archived_last;
            stop_waiting(core, awaited, "the time for that is over");
            continue;
        }
        awaited->is_reading = true;
        last->queries++;
        read_ledger(core, core->catalog, &awaited->job, ledger_read, awaited);
    }
    end_if_done(core);
}

/*
 * A rebuild, which an operator or auto_rebuild.c has asked this node for:
 *
 * 1. Probe the archive. If another catalog owns it, wait for that one's lease to run out.
 * 2. Ask every node for an inventory.
 * 3. Claim the archive, which fences its last owner, and make its inventory.
 * 4. For each job in them, have rebuild_job.c work out its ledger, and write what the catalog has
 *    wrong. That fences a launch whose record was rewritten.
 * 5. Record the archive's generation, and have every node adopt the catalog. A node that has asked
 *    for the rebuild keeps all jobs from starting until then.
 *
 * It fails at step 1 while the archive's owner is alive, and at step 2 if a node is down, since
 * what that alone holds would be recorded as lost. A swap that loses a race starts its job again.
 * Any other failure ends the rebuild, which can then be run again. A job that takes several swaps
 * reads as damaged until the last, since its record counts all its checkpoints from the first.
 */
#include "daemon/core/admin/rebuild.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/admin/rebuild_job.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/archive/adoption.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/change.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

enum {
    /* Well below the 1.5 MiB that etcd takes in one request. */
    SWAP_BYTES = 512 * 1024
};

struct rebuild {
    struct session *session; /* NULL unless an operator has asked */
    completion *done;        /* otherwise */
    bool progressed;

    uint64_t catalog;
    int64_t since_revision; /* the newest of any job, before the inventory */
    struct fanout requests;
    struct error error;
    struct adoption adoption;
    struct nodes scanned;
    struct store_report *reports; /* by job, once all is in */
    size_t count;

    /* The job in hand. */
    size_t first, end;
    struct job job;
    struct ledger listed;
    struct rebuilt_job rebuilt_job;
    size_t next_commit;
    bool must_clear;
};

static void report_job(struct core *core, struct session *session, const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        const Pb__CommitRecord *good = ledger_newest_good(ledger, commit->checkpoint->series);
        /* An archive skips checkpoints, and those are of no account beside a newer one. */
        bool is_outdone =
            good && good->checkpoint->id > commit->checkpoint->id && !commit->pinned && !session;
        if (commit->condition != PB__CONDITION__DAMAGED || is_outdone)
            continue;
        struct error note;
        error_set(&note, ERROR_NONE, "job \"%s\": checkpoint %" PRIu64 " at %s is unusable: %s",
                  ledger->record->name, commit->checkpoint->id,
                  position_describe(commit->checkpoint->position).text, commit->reason);
        if (session)
            session_warn(core, session, note.text);
        else
            emit_log(core, LOG_WARNING, NULL, "%s", note.text);
    }
    Pb__JobRow row = summary_row(core, ledger);
    /* The monitor has yet to see the archive as ours. */
    const Pb__CommitRecord *newest = summary_newest(ledger);
    row.archived = newest && newest->archival == PB__ARCHIVAL__ARCHIVED && core->settings.archive &&
                   !archive_is_in_memory(core);
    if (session && !ledger->record->removed)
        session_send(core, session, REPLY(JOB_ROW, job_row, &row));
}

static void finish(struct core *core, struct rebuild *rebuild)
{
    if (!rebuild->error.code)
        emit_log(core, LOG_NOTICE, NULL, "rebuilt the catalog from %zu nodes",
                 rebuild->scanned.count);
    if (rebuild->session) {
        session_finish(core, rebuild->session, &rebuild->error);
        session_unref(core, rebuild->session);
    } else {
        rebuild->done(core, NULL, &rebuild->error);
    }
    for (size_t i = 0; i < rebuild->count; i++)
        message_free(rebuild->reports[i].inventory);
    free(rebuild->reports);
    nodes_clear(&rebuild->scanned);
    ledger_clear(&rebuild->listed);
    ledger_clear(&rebuild->rebuilt_job.ledger);
    free(rebuild);
}

static void adopted(struct core *core, void *owner, const struct error *error)
{
    struct rebuild *rebuild = owner;
    if (error->code)
        error_set(&rebuild->error, error->code, "%s; run the rebuild again", error->text);
    finish(core, rebuild);
}

static void have_nodes_adopt(struct core *core, struct rebuild *rebuild)
{
    fanout_begin(&rebuild->requests, adopted, rebuild);
    for (size_t i = 0; i < rebuild->scanned.count; i++)
        rpc_send(core, rebuild->scanned.items[i], NULL, PEER(ADOPT, adopt, rebuild->catalog),
                 &(struct rpc_handler){.done = rpc_finish_fanout,
                                       .owner = fanout_add(&rebuild->requests)});
    fanout_finish(core, &rebuild->requests, NULL);
}

static void archive_recorded(struct core *core, void *owner, const struct error *error)
{
    struct rebuild *rebuild = owner;
    rebuild->error = *error;
    if (error->code)
        finish(core, rebuild);
    else
        have_nodes_adopt(core, rebuild);
}

static void next_job(struct core *core, struct rebuild *rebuild);
static void write_more(struct core *core, struct rebuild *rebuild);

static void swapped(struct core *core, struct query *query)
{
    struct rebuild *rebuild = query->owner;
    rebuild->listed.revision = query->revision;
    *rebuild->adoption.progressed = true;
    if (query->error.code == ERROR_FENCED) {
        next_job(core, rebuild);
    } else if (query->error.code) {
        rebuild->error = query->error;
        finish(core, rebuild);
    } else {
        write_more(core, rebuild);
    }
}

static bool is_listed_as_is(const struct rebuild *rebuild, const Pb__CommitRecord *commit)
{
    const Pb__CommitRecord *listed = ledger_find(&rebuild->listed, commit->checkpoint->id);
    return !rebuild->rebuilt_job.replaces && listed && message_equal(listed, commit);
}

static void add_commits(struct rebuild *rebuild, struct change *change)
{
    const struct ledger *ledger = &rebuild->rebuilt_job.ledger;
    size_t bytes = 0;
    while (rebuild->next_commit < ledger->count && bytes < SWAP_BYTES && change_has_room(change)) {
        const Pb__CommitRecord *commit = ledger->commits[rebuild->next_commit++];
        if (!is_listed_as_is(rebuild, commit)) {
            change_put(change, commit);
            bytes += protobuf_c_message_get_packed_size(&commit->base);
        }
    }
}

static void write_more(struct core *core, struct rebuild *rebuild)
{
    struct change change;
    change_begin(&change, &rebuild->job, &rebuild->listed);
    if (rebuild->must_clear)
        change_remove_series(&change, NULL);
    else
        add_commits(rebuild, &change);
    rebuild->must_clear = false;
    change.record = *rebuild->rebuilt_job.ledger.record;
    if (change.query->edit_count) {
        emit_query(core, change_finish(&change), swapped, rebuild);
        return;
    }
    query_free(change.query);
    report_job(core, rebuild->session, &rebuild->rebuilt_job.ledger);
    rebuild->first = rebuild->end;
    next_job(core, rebuild);
}

/* A ledger that cannot be read is replaced, unless it is of a format that we do not know. */
static void ledger_read(struct core *core, struct query *query)
{
    struct rebuild *rebuild = query->owner;
    struct error damage;
    ledger_clear(&rebuild->listed);
    ledger_clear(&rebuild->rebuilt_job.ledger);
    ledger_load(&rebuild->listed, query, &damage);
    rebuild->listed.catalog = rebuild->catalog;
    rebuild->listed.revision = ledger_revision(query);
    rebuild->error = query->error;
    if (rebuild->error.code || !ledger_check_formats(query, &rebuild->error) ||
        !rebuild_job(core, &rebuild->job, &rebuild->listed, &rebuild->reports[rebuild->first],
                     rebuild->end - rebuild->first, rebuild->since_revision, &rebuild->rebuilt_job,
                     &rebuild->error)) {
        finish(core, rebuild);
        return;
    }
    rebuild->must_clear = rebuild->rebuilt_job.replaces;
    rebuild->next_commit = 0;
    write_more(core, rebuild);
}

static int compare_jobs(const void *left, const void *right)
{
    const Pb__Inventory *a = ((const struct store_report *)left)->inventory;
    const Pb__Inventory *b = ((const struct store_report *)right)->inventory;
    return a->uid != b->uid ? COMPARE(a->uid, b->uid) : strcmp(a->job, b->job);
}

static void next_job(struct core *core, struct rebuild *rebuild)
{
    if (rebuild->first == rebuild->count) {
        adoption_record(core, &rebuild->adoption, archive_recorded, rebuild);
        return;
    }
    if (rebuild->session)
        session_show_progress(core, rebuild->session, rebuild->first, rebuild->count);
    const struct store_report *first = &rebuild->reports[rebuild->first];
    while (rebuild->end < rebuild->count &&
           compare_jobs(first, &rebuild->reports[rebuild->end]) == 0)
        rebuild->end++;
    job_init(&rebuild->job, first->inventory->uid, first->inventory->job);
    emit_query(core, ledger_query(rebuild->catalog, &rebuild->job), ledger_read, rebuild);
}

static void add_from_node(void *owner, uint64_t node, const Pb__RpcReply *reply)
{
    struct rebuild *rebuild = owner;
    if (reply->inventory)
        array_append(rebuild->reports, rebuild->count,
                     ((struct store_report){node, message_copy(reply->inventory)}));
}

static void add_from_archive(void *owner, uint64_t node, const Pb__RpcReply *reply)
{
    (void)node;
    add_from_node(owner, 0, reply);
}

/* A new catalog does not know that there was an archive, but the nodes' indexes do. */
static bool misses_archive(const struct core *core, const struct rebuild *rebuild)
{
    if (!core->settings.archive || rebuild->adoption.found.catalog || rebuild->adoption.accepts_new)
        return false;
    for (size_t i = 0; i < rebuild->count; i++) {
        const Pb__JobIndex *index = rebuild->reports[i].inventory->index;
        for (size_t j = 0; index && j < index->n_entries; j++)
            if (index->entries[j]->archival == PB__ARCHIVAL__ARCHIVED)
                return true;
    }
    return false;
}

/* It would trust the catalog again, with the jobs in there still unknown. */
static bool has_other_archive(const struct rebuild *rebuild, const Pb__RpcReply *reply)
{
    uint64_t owner = rebuild->adoption.found.catalog;
    return reply->archive_problem && reply->archive_problem->code == ERROR_MISMATCH &&
           (!owner || owner == rebuild->catalog) && !rebuild->adoption.found.generation;
}

/* Without a node that is only down, what it alone holds would be recorded as lost. */
static void inventoried(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                        const struct error *error)
{
    struct rebuild *rebuild = owner;
    if (!error->code && has_other_archive(rebuild, reply))
        error_set(&rebuild->error, ERROR_UNAVAILABLE,
                  "%s, and node %s does not have that one; mount the same on all nodes",
                  reply->archive_problem->text, core->settings.node_name);
    else if (!error->code)
        nodes_add(&rebuild->scanned, node);
    else if (reply || node == core->settings.node)
        rebuild->error = *error;
    else
        error_set(&rebuild->error, error->code,
                  "%s; bring it back, or give it up with `epochctl drain --forget`", error->text);
    fanout_finish(core, &rebuild->requests, NULL);
}

static void request_inventory(struct core *core, struct rebuild *rebuild, uint64_t node,
                              bool of_archive)
{
    struct archive_id id = rebuild->adoption.claimed;
    Pb__ArchiveId archive =
        MESSAGE(archive_id, .catalog = id.catalog, .label = id.label, .generation = id.generation);
    Pb__InventoryRequest inventory_request =
        MESSAGE(inventory_request, .archive = of_archive ? &archive : NULL);
    fanout_add(&rebuild->requests);
    rpc_send(core, node, NULL, PEER(INVENTORY_REQUEST, inventory_request, &inventory_request),
             &(struct rpc_handler){.done = inventoried,
                                   .more = of_archive ? add_from_archive : add_from_node,
                                   .owner = rebuild,
                                   .progressed = rebuild->adoption.progressed});
}

static void all_inventoried(struct core *core, void *owner, const struct error *error)
{
    struct rebuild *rebuild = owner;
    if (error->code)
        rebuild->error = *error;
    if (rebuild->error.code) {
        finish(core, rebuild);
        return;
    }
    if (rebuild->count)
        qsort(rebuild->reports, rebuild->count, sizeof(struct store_report), compare_jobs);
    next_job(core, rebuild);
}

static void archive_claimed(struct core *core, void *owner, const struct error *error)
{
    struct rebuild *rebuild = owner;
    fanout_begin(&rebuild->requests, all_inventoried, rebuild);
    if (!error->code && rebuild->adoption.claimed.catalog)
        request_inventory(core, rebuild, core->settings.node, true);
    fanout_finish(core, &rebuild->requests, error);
}

static void nodes_inventoried(struct core *core, void *owner, const struct error *error)
{
    (void)error;
    struct rebuild *rebuild = owner;
    if (!rebuild->error.code && misses_archive(core, rebuild))
        archive_fail_empty(core, &rebuild->error);
    if (rebuild->error.code)
        finish(core, rebuild);
    else
        adoption_claim(core, &rebuild->adoption, archive_claimed, rebuild);
}

/* So that those which were in the old archive alone are gone through too. */
static void add_listed_jobs(const struct core *core, struct rebuild *rebuild,
                            const struct query *query)
{
    SCOPED(ledger_clear) struct ledger ledger = {0};
    for (size_t next = 0; next < query->row_count;) {
        if (!ledger_load_next(&ledger, query, &next, &(struct error){0}) || ledger.count == 0)
            continue;
        Pb__Inventory nothing =
            MESSAGE(inventory, .uid = ledger.record->uid, .job = ledger.record->name);
        add_from_node(rebuild, core->settings.node,
                      &(Pb__RpcReply)MESSAGE(rpc_reply, .inventory = &nothing));
    }
}

static void jobs_listed(struct core *core, struct query *query)
{
    struct rebuild *rebuild = query->owner;
    rebuild->error = query->error;
    if (rebuild->error.code) {
        finish(core, rebuild);
        return;
    }
    for (size_t i = 0; i < query->row_count; i++)
        if (query->rows[i].revision > rebuild->since_revision)
            rebuild->since_revision = query->rows[i].revision;

    rebuild->rebuilt_job.archive_is_new = rebuild->adoption.is_a_change;
    if (rebuild->adoption.is_a_change)
        add_listed_jobs(core, rebuild, query);

    fanout_begin(&rebuild->requests, nodes_inventoried, rebuild);
    request_inventory(core, rebuild, core->settings.node, false);
    for (size_t i = 0; i < core->membership->count; i++) {
        const Pb__NodeRecord *record = core->membership->ring[i]->record;
        if (record->mode != PB__NODE_MODE__GONE && record->node != core->settings.node &&
            (rebuild->session || !record->is_apart))
            request_inventory(core, rebuild, record->node, false);
    }
    fanout_finish(core, &rebuild->requests, NULL);
}

static void archive_inspected(struct core *core, void *owner, const struct error *error)
{
    struct rebuild *rebuild = owner;
    rebuild->error = *error;
    /* Between the decision and the probe, the mount may have come or gone. */
    const struct adoption *adoption = &rebuild->adoption;
    if (!error->code && !rebuild->session &&
        (adoption->is_a_change || (!adoption->found.catalog && archive_needs_takeover(core))))
        error_set(&rebuild->error, ERROR_UNAVAILABLE,
                  "node %s has another archive than the catalog records", core->settings.node_name);
    if (rebuild->error.code)
        finish(core, rebuild);
    else
        emit_query(core, ledger_query_all(rebuild->catalog, NULL), jobs_listed, rebuild);
}

void rebuild_begin(struct core *core, struct session *session)
{
    if (!selection_require_administrator(core, session))
        return;
    struct rebuild *rebuild = memory_new(struct rebuild);
    rebuild->session = session_ref(session);
    rebuild->catalog = core->membership->catalog;
    rebuild->adoption = (struct adoption){
        .catalog = rebuild->catalog,
        .accepts_new = session_is_serving(session, PB__REQUEST__BODY_REBUILD_WITH_NEW_ARCHIVE),
        .progressed = &session->progressed};
    adoption_inspect(core, &rebuild->adoption, archive_inspected, rebuild);
}

void rebuild_run(struct core *core, completion *done)
{
    struct rebuild *rebuild = memory_new(struct rebuild);
    rebuild->done = done;
    rebuild->catalog = core->membership->catalog;
    rebuild->adoption =
        (struct adoption){.catalog = rebuild->catalog, .progressed = &rebuild->progressed};
    adoption_inspect(core, &rebuild->adoption, archive_inspected, rebuild);
}

#include "daemon/core/admin/list_checkpoints.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/membership.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/query.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"

/* Checkpoints are verified one at a time, each on all its holders at once. */
struct audit {
    struct session *session;
    struct ledger ledger;
    Pb__Error **problems; /* for each commit */
    size_t next, pending;
    uint64_t done_bytes, total_bytes;
};

void list_checkpoints_send_row(struct core *core, struct session *session,
                               const Pb__CommitRecord *commit, Pb__Error *problem)
{
    const struct core_settings *settings = &core->settings;
    scoped_memory char *path = NULL;
    if (commit_holding(commit, settings->node))
        path = layout_checkpoint_path(settings->state_dir, &session->job,
                                      checkpoint_ref_of(commit->checkpoint));
    char *nodes[LIMIT_NODES_PER_ROW];
    Pb__CheckpointRow row = MESSAGE(
        checkpoint_row, .checkpoint = commit->checkpoint, .bytes = commit->bytes,
        .condition = commit->condition, .reason = commit->reason, .nodes = nodes, .path = path,
        .problem = problem, .pinned = commit->pinned, .has_stage = commit->has_stage,
        .stage = commit->stage, .archived = commit->archival == PB__ARCHIVAL__ARCHIVED,
        .copies = summary_durable_copies(core, commit));
    row.volatile_copies = summary_extant_copies(core, commit) - row.copies;
    row.has_volatile_copies = row.volatile_copies > 0;
    for (size_t i = 0; i < commit->n_holdings; i++) {
        uint64_t node = commit->holdings[i]->node;
        if (membership_is_gone(core, node))
            continue;
        if (row.n_nodes == LIMIT_NODES_PER_ROW) {
            session_send(core, session, REPLY(CHECKPOINT_ROW, checkpoint_row, &row));
            row.n_nodes = 0;
        }
        nodes[row.n_nodes++] = (char *)membership_name(core, node);
    }
    session_send(core, session, REPLY(CHECKPOINT_ROW, checkpoint_row, &row));
}

static bool is_selected(const struct session *session, const Pb__CommitRecord *commit)
{
    const Pb__Selection *selection = selection_of(session->request);
    if (selection->has_id)
        return commit->checkpoint->id == selection->id;
    return (selection->include_unusable || commit->condition == PB__CONDITION__GOOD) &&
           commit_is_in(commit, selection->series);
}

static void finish(struct core *core, struct audit *audit, const struct error *error)
{
    session_finish(core, audit->session, error);
    session_unref(core, audit->session);
    if (audit->problems)
        messages_free(audit->problems, audit->ledger.count);
    ledger_clear(&audit->ledger);
    free(audit);
}

/* A checkpoint that was pruned while it was being read is not a damaged one. */
static void ledger_read_again(struct core *core, struct query *query)
{
    struct audit *audit = query->owner;
    SCOPED(ledger_clear) struct ledger now = {0};
    struct error error = {0};
    ledger_load(&now, query, &error);
    for (size_t i = 0; i < audit->ledger.count; i++) {
        const Pb__CommitRecord *commit = audit->ledger.commits[i];
        const Pb__CommitRecord *still = ledger_find(&now, commit->checkpoint->id);
        if (!still || still->pruned != commit->pruned || !is_selected(audit->session, commit))
            continue;
        if (audit->problems[i])
            emit_log(core, LOG_ERR, &audit->session->job,
                     "checkpoint %" PRIu64 " fails verification: %s", commit->checkpoint->id,
                     audit->problems[i]->text);
        list_checkpoints_send_row(core, audit->session, commit, audit->problems[i]);
    }
    finish(core, audit, &error);
}

static void verify_next(struct core *core, struct audit *audit);

static void note_problem(struct audit *audit, const struct error *error)
{
    if (error->code && !audit->problems[audit->next])
        audit->problems[audit->next] = message_copy(WIRE_ERROR(error));
}

static void verified(struct core *core, void *owner, uint64_t node, const Pb__RpcReply *reply,
                     const struct error *error)
{
    (void)node;
    (void)reply;
    struct audit *audit = owner;
    note_problem(audit, error);
    if (--audit->pending > 0)
        return;
    audit->done_bytes += audit->ledger.commits[audit->next++]->bytes;
    verify_next(core, audit);
}

static void order(struct core *core, struct audit *audit, Pb__ReplicaRequest__Kind kind,
                  const Pb__Holding *holding)
{
    Pb__ReplicaRequest order =
        MESSAGE(replica_request, .kind = kind, .commit = audit->ledger.commits[audit->next],
                .n_parts = holding->n_parts, .parts = holding->parts);
    audit->pending++;
    rpc_send(core, holding->node, &audit->session->job,
             PEER(REPLICA_REQUEST, replica_request, &order),
             &(struct rpc_handler){
                 .done = verified, .owner = audit, .progressed = &audit->session->progressed});
}

/* The archive is only read for what no node has, since it may be slow. */
static void verify(struct core *core, struct audit *audit, const Pb__CommitRecord *commit)
{
    SCOPED(copies_clear) struct copies extant = {0};
    for (size_t i = 0; i < commit->n_holdings; i++) {
        if (!membership_is_gone(core, commit->holdings[i]->node)) {
            order(core, audit, PB__REPLICA_REQUEST__KIND__VERIFY, commit->holdings[i]);
            copies_add_holdings(&extant, &commit->holdings[i], 1);
        }
    }
    copies_sort(&extant);
    SCOPED(numbers_clear) struct numbers parts = commit_parts(commit);
    SCOPED(numbers_clear) struct numbers unheld = {0};
    for (size_t i = 0; i < parts.count; i++)
        if (copies_of_part(&extant, parts.items[i]).count == 0)
            numbers_add(&unheld, parts.items[i]);

    struct error error = {0};
    if (unheld.count && commit->archival == PB__ARCHIVAL__ARCHIVED)
        order(core, audit, PB__REPLICA_REQUEST__KIND__VERIFY_ARCHIVED,
              &(Pb__Holding)MESSAGE(holding, .node = core->settings.node, .n_parts = unheld.count,
                                    .parts = unheld.items));
    else if (unheld.count)
        error_set(&error, ERROR_LOST, "no node holds %s", layout_part(unheld.items[0]).text);
    note_problem(audit, &error);
}

static void verify_next(struct core *core, struct audit *audit)
{
    struct session *session = audit->session;
    for (; audit->next < audit->ledger.count && session->state != SESSION_CLOSED; audit->next++) {
        if (is_selected(session, audit->ledger.commits[audit->next]))
            verify(core, audit, audit->ledger.commits[audit->next]);
        if (audit->pending) {
            session_show_progress(core, session, audit->done_bytes, audit->total_bytes);
            return;
        }
    }
    emit_query(core, ledger_query(core->catalog, &session->job), ledger_read_again, audit);
}

static bool check_found(const struct session *session, const struct ledger *ledger,
                        struct error *error)
{
    const Pb__Selection *selection = selection_of(session->request);
    return ledger_exists(ledger, &session->job, error) &&
           (!selection->has_id || ledger_require(ledger, selection->id, error));
}

static void ledger_read(struct core *core, struct query *query)
{
    struct audit *audit = query->owner;
    struct session *session = audit->session;
    struct ledger *ledger = &audit->ledger;
    struct error error;
    if (!ledger_load(ledger, query, &error) || !check_found(session, ledger, &error)) {
        finish(core, audit, &error);
    } else if (session_is_serving(session, PB__REQUEST__BODY_VERIFY)) {
        audit->problems = memory_zeroed(ledger->count, sizeof(Pb__Error *));
        for (size_t i = 0; i < ledger->count; i++)
            if (is_selected(session, ledger->commits[i]))
                audit->total_bytes += ledger->commits[i]->bytes;
        verify_next(core, audit);
    } else {
        for (size_t i = 0; i < ledger->count; i++)
            if (is_selected(session, ledger->commits[i]))
                list_checkpoints_send_row(core, session, ledger->commits[i], NULL);
        finish(core, audit, NULL);
    }
}

void list_checkpoints_begin(struct core *core, struct session *session)
{
    if (!selection_choose_job(core, session))
        return;
    struct audit *audit = memory_new(struct audit);
    audit->session = session_ref(session);
    emit_query(core, ledger_query(core->catalog, &session->job), ledger_read, audit);
}

#include "daemon/core/admin/list_checkpoints.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/cluster/summary.h"
#include "daemon/core/replica/archive_copy.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

/* Checkpoints are verified one at a time, each on all its holders at once. */
struct listing {
    struct session *session;
    struct ledger ledger;
    Pb__Error **problems; /* for each commit */
    size_t next;
    struct fanout checks; /* of that one */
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
        if (peer_is_gone(core, node))
            continue;
        if (row.n_nodes == LIMIT_NODES_PER_ROW) {
            session_send(core, session, REPLY(CHECKPOINT_ROW, checkpoint_row, &row));
            row.n_nodes = 0;
        }
        nodes[row.n_nodes++] = (char *)peer_name(core, node);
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

static void finish(struct core *core, struct listing *listing, const struct error *error)
{
    session_finish(core, listing->session, error);
    session_unref(core, listing->session);
    if (listing->problems)
        messages_free(listing->problems, listing->ledger.count);
    ledger_clear(&listing->ledger);
    free(listing);
}

/* A checkpoint that was pruned while it was being read is not a damaged one. */
static void ledger_read_again(struct core *core, void *owner, struct ledger *now,
                              const struct error *error)
{
    struct listing *listing = owner;
    for (size_t i = 0; i < listing->ledger.count; i++) {
        const Pb__CommitRecord *commit = listing->ledger.commits[i];
        const Pb__CommitRecord *still = ledger_find(now, commit->checkpoint->id);
        if (!still || still->pruned != commit->pruned || !is_selected(listing->session, commit))
            continue;
        if (listing->problems[i] && listing->problems[i]->code == ERROR_LOST)
            emit_log(core, LOG_ERR, &listing->session->job,
                     "checkpoint %" PRIu64 " fails verification: %s", commit->checkpoint->id,
                     listing->problems[i]->text);
        list_checkpoints_send_row(core, listing->session, commit, listing->problems[i]);
    }
    finish(core, listing, error);
}

static void verify_next(struct core *core, struct listing *listing);

static void verified(struct core *core, void *owner, const struct error *error)
{
    struct listing *listing = owner;
    if (error->code)
        listing->problems[listing->next] = message_copy(WIRE_ERROR(error));
    listing->done_bytes += listing->ledger.commits[listing->next++]->bytes;
    verify_next(core, listing);
}

static void request_check(struct core *core, struct listing *listing, const Pb__Holding *holding)
{
    Pb__ReplicaRequest request = MESSAGE(replica_request, .kind = PB__REPLICA_REQUEST__KIND__VERIFY,
                                         .commit = listing->ledger.commits[listing->next],
                                         .n_parts = holding->n_parts, .parts = holding->parts);

    rpc_send(core, holding->node, &listing->session->job,
             PEER(REPLICA_REQUEST, replica_request, &request),
             &(struct rpc_handler){.done = rpc_finish_fanout,
                                   .owner = fanout_add(&listing->checks),
                                   .progressed = &listing->session->progressed});
}

static void verify(struct core *core, struct listing *listing, const Pb__CommitRecord *commit)
{
    fanout_begin(&listing->checks, verified, listing);
    SCOPED(copies_clear) struct copies extant = {0};
    for (size_t i = 0; i < commit->n_holdings; i++) {
        if (!peer_is_gone(core, commit->holdings[i]->node)) {
            request_check(core, listing, commit->holdings[i]);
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
    if (commit->archival == PB__ARCHIVAL__ARCHIVED)
        archive_copy_check(core, &listing->session->job, commit, TASK_ARCHIVE_VERIFY,
                           &listing->session->progressed, fanout_finish,
                           fanout_add(&listing->checks));
    else if (unheld.count)
        error_set(&error, ERROR_LOST, "no node holds %s", layout_part(unheld.items[0]).text);
    fanout_finish(core, &listing->checks, &error);
}

static void verify_next(struct core *core, struct listing *listing)
{
    struct session *session = listing->session;
    for (; listing->next < listing->ledger.count && session->state != SESSION_CLOSED;
         listing->next++) {
        if (is_selected(session, listing->ledger.commits[listing->next])) {
            session_show_progress(core, session, listing->done_bytes, listing->total_bytes);
            verify(core, listing, listing->ledger.commits[listing->next]);
            return;
        }
    }
    read_ledger(core, core->catalog, &session->job, ledger_read_again, listing);
}

static bool check_found(const struct session *session, const struct ledger *ledger,
                        struct error *error)
{
    const Pb__Selection *selection = selection_of(session->request);
    return ledger_exists(ledger, &session->job, error) &&
           (!selection->has_id || ledger_require(ledger, selection->id, error));
}

static void ledger_read(struct core *core, void *owner, struct ledger *read,
                        const struct error *error)
{
    struct listing *listing = owner;
    struct session *session = listing->session;
    struct ledger *ledger = &listing->ledger;
    struct error failure = *error;
    ledger_take(ledger, read);
    if (failure.code || !check_found(session, ledger, &failure)) {
        finish(core, listing, &failure);
    } else if (session_is_serving(session, PB__REQUEST__BODY_VERIFY)) {
        listing->problems = memory_zeroed(ledger->count, sizeof(Pb__Error *));
        for (size_t i = 0; i < ledger->count; i++)
            if (is_selected(session, ledger->commits[i]))
                listing->total_bytes += ledger->commits[i]->bytes;
        verify_next(core, listing);
    } else {
        for (size_t i = 0; i < ledger->count; i++)
            if (is_selected(session, ledger->commits[i]))
                list_checkpoints_send_row(core, session, ledger->commits[i], NULL);
        finish(core, listing, NULL);
    }
}

void list_checkpoints_begin(struct core *core, struct session *session)
{
    if (!selection_choose_job(core, session))
        return;
    struct listing *listing = memory_new(struct listing);
    listing->session = session_ref(session);
    read_ledger(core, core->catalog, &session->job, ledger_read, listing);
}

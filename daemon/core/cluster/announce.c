#include "daemon/core/cluster/announce.h"

#include "common/scope.h"
#include "daemon/base/ids.h"
#include "daemon/base/list.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/state/state.h"
#include "daemon/model/excerpt.h"
#include "daemon/model/goodput.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "proto/limits.h"

#define scoped_nodes SCOPED(nodes_clear) struct nodes

enum {
    /* Leaves room for the rest of its frame. */
    MOST_EXCERPT_BYTES = LIMIT_PEER_FRAME_BYTES - LIMIT_FRAME_BYTES
};

void announce_reconcile(struct core *core, const struct job *job, const struct nodes *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (!peer_is_down(core, nodes->items[i]))
            emit_to_peer(core, nodes->items[i], job, 0, PEER(RECONCILE, reconcile, EMPTY_MESSAGE));
}

static void send_excerpt(struct core *core, const struct job *job, uint64_t node,
                         Pb__Excerpt excerpt)
{
    /* A change since no known revision has the node read the catalog. */
    if (protobuf_c_message_get_packed_size(&excerpt.base) > MOST_EXCERPT_BYTES) {
        excerpt.n_commits = excerpt.n_removed = 0;
        excerpt.has_since_revision = true;
        excerpt.since_revision = REVISION_UNSEEN;
    }
    emit_to_peer(core, node, job, 0, PEER(EXCERPT, excerpt, &excerpt));
}

/* To the nodes from place `first` on. `change` is NULL for whole ones. */
static void send_excerpts(struct core *core, const struct job *job, const struct ledger *ledger,
                          const struct ledger_change *change, const struct nodes *nodes,
                          size_t first)
{
    if (first == nodes->count)
        return;
    SCOPED(excerpt_draft_clear) struct excerpt_draft draft = excerpt_draft_make(ledger, change);
    for (size_t i = first; i < nodes->count; i++)
        if (!peer_is_down(core, nodes->items[i]))
            send_excerpt(core, job, nodes->items[i],
                         *excerpt_draft_address(&draft, nodes->items[i]));
}

void announce_whole(struct core *core, const struct job *job, const struct ledger *ledger,
                    struct nodes *others)
{
    ledger_add_holders(ledger, others);
    send_excerpts(core, job, ledger, NULL, others, 0);
}

/* One that has missed a change by another node is left to audience_extend(). */
static void add_audiences(struct core *core, const struct job *job, int64_t since_revision,
                          int64_t revision, struct nodes *nodes)
{
    const struct list *audiences = job_table_find(&core->audiences_by_job, job);
    list_each (struct audience, audience, audiences, in_job) {
        if (audience->revision != since_revision)
            continue;
        audience->revision = revision;
        for (size_t i = 0; i < audience->nodes.count; i++)
            nodes_add(nodes, audience->nodes.items[i]);
    }
}

void announce_swap(struct core *core, const struct job *job, struct ledger *ledger,
                   const struct query *swap, bool whole)
{
    whole |= !ledger->record;
    struct ledger_change change = {ledger->revision, whole ? 0 : ledger->record->sequence};
    scoped_nodes told = {0};
    nodes_add(&told, core->settings.node);
    ledger_add_holders(ledger, &told);
    struct goodput_baseline before = goodput_baseline_of(ledger->record);
    change.ids = ledger_apply(ledger, job, swap);
    /* A rebuild brings back launches that were counted long ago. */
    if (before.count || !ledger->record->rebuilt)
        goodput_add_growth(&core->counters.goodput, &before, ledger->record);
    add_audiences(core, job, change.since_revision, ledger->revision, &told);
    if (ledger->record->coordinator)
        nodes_add(&told, ledger->record->coordinator);
    send_excerpts(core, job, ledger, whole ? NULL : &change, &told, 0);
    ids_clear(&change.ids);

    size_t first_newcomer = told.count;
    ledger_add_holders(ledger, &told);
    send_excerpts(core, job, ledger, NULL, &told, first_newcomer);
}

void audience_extend(struct core *core, const struct job *job, struct audience *audience,
                     const struct ledger *ledger, const struct nodes *nodes)
{
    if (audience->revision == REVISION_NONE)
        job_table_add(&core->audiences_by_job, job, &audience->in_job);
    if (audience->revision != ledger->revision)
        nodes_clear(&audience->nodes);
    audience->revision = ledger->revision;

    scoped_nodes told = {0};
    nodes_add(&told, core->settings.node);
    ledger_add_holders(ledger, &told);
    size_t first_newcomer = told.count;
    for (size_t i = 0; i < nodes->count; i++) {
        if (!nodes_contain(&audience->nodes, nodes->items[i]))
            nodes_add(&told, nodes->items[i]);
        nodes_add(&audience->nodes, nodes->items[i]);
    }
    send_excerpts(core, job, ledger, NULL, &told, first_newcomer);
}

void audience_clear(struct core *core, const struct job *job, struct audience *audience)
{
    if (audience->revision != REVISION_NONE)
        job_table_remove(&core->audiences_by_job, job, &audience->in_job);
    nodes_clear(&audience->nodes);
    *audience = (struct audience){0};
}

/* Tries this node's own copy, then the holders that are up, then the archive, then the rest. */
#include "daemon/core/node/supply.h"

#include <inttypes.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/core/cluster/archive_watch.h"
#include "daemon/core/cluster/errand.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/copies.h"
#include "daemon/core/node/account.h"
#include "daemon/core/node/shelf.h"

enum {
    /* In the list of sources. No node has this id. */
    THE_ARCHIVE = 0
};

struct supply {
    struct list in_core;
    struct job job;
    Pb__CommitRecord *commit;
    uint32_t part;
    struct supply_request *requests;
    size_t request_count;

    struct nodes sources;
    size_t next;
    struct task *task; /* NULL until it has begun */
    bool moved;
    struct nodes damaged;
    char damage[LIMIT_TEXT_BYTES];
    struct error trouble; /* other than damage */
};

static void add_holders(const struct core *core, struct supply *supply, bool down)
{
    const Pb__CommitRecord *commit = supply->commit;
    /* Nodes start at different holders, to share the load. */
    for (size_t i = 0; i < commit->n_holdings; i++) {
        const Pb__Holding *holding =
            commit->holdings[(core->settings.node % commit->n_holdings + i) % commit->n_holdings];
        if (holding_has(holding, supply->part) && roster_is_down(core, holding->node) == down)
            nodes_add(&supply->sources, holding->node);
    }
}

static void list_sources(const struct core *core, struct supply *supply, uint64_t first)
{
    nodes_add(&supply->sources, core->settings.node);
    if (first)
        nodes_add(&supply->sources, first);
    add_holders(core, supply, false);
    if (supply->commit->archival == PB__ARCHIVAL__ARCHIVED)
        nodes_add(&supply->sources, THE_ARCHIVE);
    add_holders(core, supply, true);
}

/* Another for the same part, that is or is not waiting for the archive, which may be stuck. */
static struct supply *find_twin(struct core *core, const struct supply *of, bool at_archive)
{
    list_each (struct supply, supply, &core->supplies, in_core)
        if (supply != of && supply->part == of->part && job_equal(&supply->job, &of->job) &&
            checkpoint_ref_equal(checkpoint_ref_of(supply->commit->checkpoint),
                                 checkpoint_ref_of(of->commit->checkpoint)) &&
            (supply->task && supply->task->kind == TASK_UNARCHIVE_PART) == at_archive)
            return supply;
    return NULL;
}

static void free_supply(struct supply *supply)
{
    list_remove(&supply->in_core);
    free(supply->requests);
    nodes_clear(&supply->sources);
    nodes_clear(&supply->damaged);
    message_free(supply->commit);
    free(supply);
}

static bool merge_with_twin(struct core *core, struct supply *supply, bool at_archive)
{
    struct supply *twin = find_twin(core, supply, at_archive);
    if (!twin)
        return false;
    for (size_t i = 0; i < supply->request_count; i++)
        array_append(twin->requests, twin->request_count, supply->requests[i]);
    free_supply(supply);
    return true;
}

static void ask_to_mend(struct core *core, struct supply *supply, uint64_t node)
{
    Pb__Order order = MESSAGE(order, .kind = PB__ORDER__KIND__KEEP, .commit = supply->commit,
                              .n_parts = 1, .parts = &supply->part);
    errand_send(core, node, &supply->job, PEER(ORDER, order, &order), NULL);
}

static void finish(struct core *core, struct supply *supply, const struct error *error)
{
    struct error note = {0};
    if (!error->code && supply->damaged.count) {
        error_set(&note, ERROR_NONE,
                  "checkpoint %" PRIu64 " was damaged (%s); another copy was used",
                  supply->commit->checkpoint->id, supply->damage);
        emit_log(core, LOG_WARNING, &supply->job, "%s", note.text);
        core->counters.repaired_parts += nodes_contain(&supply->damaged, core->settings.node);
        for (size_t i = 0; i < supply->damaged.count; i++)
            if (supply->damaged.items[i] != core->settings.node &&
                supply->damaged.items[i] != THE_ARCHIVE)
                ask_to_mend(core, supply, supply->damaged.items[i]);
    }
    struct supply *overtaken = error->code ? NULL : find_twin(core, supply, true);
    if (overtaken)
        overtaken->task->cancelled = true;
    list_remove(&supply->in_core);
    for (size_t i = 0; i < supply->request_count; i++)
        supply->requests[i].done(core, supply->requests[i].owner, supply->part, error,
                                 note.text[0] ? note.text : NULL);
    free_supply(supply);
}

static void note_failure(struct core *core, struct supply *supply, uint64_t source,
                         const struct error *error)
{
    char where[LIMIT_NAME_BYTES + 16] = "in the archive";
    if (source != THE_ARCHIVE)
        text_format(where, sizeof where, "on node %s", roster_name(core, source));
    bool is_holder = holding_has(commit_holding(supply->commit, source), supply->part);
    if (error->code != ERROR_LOST) {
        error_set(
            &supply->trouble, error->code == ERROR_NO_SPACE ? ERROR_NO_SPACE : ERROR_UNAVAILABLE,
            "cannot get %s, which is %s: %s", layout_part(supply->part).text, where, error->text);
    } else if (is_holder || source == THE_ARCHIVE) {
        core->counters.damaged_parts += source == core->settings.node;
        text_append(supply->damage, sizeof supply->damage, "%s%s, %s",
                    supply->damage[0] ? "; " : "", where, error->text);
        if (!roster_is_gone(core, source))
            nodes_add(&supply->damaged, source);
    }
}

static void try_next(struct core *core, struct supply *supply);

static void tried(struct core *core, struct task *task)
{
    struct supply *supply = task->owner;
    shelf_open(core, &supply->job);
    if (!task->error.code) {
        core->counters.fetched_bytes += task->kind == TASK_VERIFY_PART ? 0 : task->part.bytes;
        finish(core, supply, &task->error);
        return;
    }
    /* One that was overtaken starts again, and finds the part here. */
    if (task->kind == TASK_UNARCHIVE_PART && task->cancelled && !core->winding_down)
        supply->next = 0;
    else
        note_failure(core, supply, supply->sources.items[supply->next++], &task->error);
    if (task->kind != TASK_UNARCHIVE_PART || !merge_with_twin(core, supply, false))
        try_next(core, supply);
}

static bool can_ask(const struct core *core, uint64_t source, struct error *error)
{
    if (source == core->settings.node)
        return true;
    if (core->winding_down)
        return fail(error, ERROR_UNAVAILABLE, "epochd is stopping");
    if (source == THE_ARCHIVE)
        return core->settings.has_archive ||
               fail(error, ERROR_UNAVAILABLE, "node %s has no --archive", core->settings.node_name);
    if (roster_is_gone(core, source))
        return fail(error, ERROR_LOST, "the node was replaced or forgotten");
    return roster_find(core, source) || fail(error, ERROR_UNAVAILABLE, "its address is unknown");
}

static void ask(struct core *core, struct supply *supply, uint64_t source)
{
    enum task_kind kind = source == core->settings.node ? TASK_VERIFY_PART
                          : source == THE_ARCHIVE       ? TASK_UNARCHIVE_PART
                                                        : TASK_FETCH_PART;
    struct task *task = supply->task = emit_task(core, kind, &supply->job, tried, supply);
    task->moved = &supply->moved;
    task->archive = archive_watch_id(core);
    task->part.commit = supply->commit;
    task->part.number = supply->part;
    bool bounded = true;
    for (size_t i = 0; i < supply->request_count; i++)
        bounded &= supply->requests[i].bounded;
    if (bounded)
        task->bounds = accounts_bounds(core);
    if (kind == TASK_FETCH_PART) {
        roster_keep_in_touch(core, source);
        task->part.holder = source;
        text_copy(task->part.address, sizeof task->part.address,
                  roster_find(core, source)->record->address);
    }
}

static void try_next(struct core *core, struct supply *supply)
{
    struct error error;
    for (; supply->next < supply->sources.count; supply->next++) {
        uint64_t source = supply->sources.items[supply->next];
        if (source == THE_ARCHIVE && merge_with_twin(core, supply, true))
            return;
        if (can_ask(core, source, &error)) {
            ask(core, supply, source);
            return;
        }
        note_failure(core, supply, source, &error);
    }
    if (supply->damage[0])
        error_set(&error, ERROR_LOST, "%s", supply->damage);
    else
        error_set(&error, ERROR_LOST, "no node holds %s", layout_part(supply->part).text);
    finish(core, supply, supply->trouble.code ? &supply->trouble : &error);
}

/* Files that are on their way out would pass the check, and then vanish. */
static void begin_unless_removing(struct core *core, struct supply *supply)
{
    list_each (struct task, task, &core->tasks, link)
        if (task->kind == TASK_REMOVE_CHECKPOINT && !task->in_archive &&
            checkpoint_ref_equal(task->ref, checkpoint_ref_of(supply->commit->checkpoint)) &&
            job_equal(&task->job, &supply->job))
            return;
    try_next(core, supply);
}

/* With that part's holders alone: a large job has thousands, and a node asks for many parts. */
static Pb__CommitRecord *copy_for_part(const Pb__CommitRecord *commit, uint32_t part)
{
    Pb__CommitRecord narrowed = *commit;
    scoped_memory Pb__Holding **holdings = NULL;
    narrowed.n_holdings = 0;
    for (size_t i = 0; i < commit->n_holdings; i++)
        if (holding_has(commit->holdings[i], part))
            array_append(holdings, narrowed.n_holdings, commit->holdings[i]);
    narrowed.holdings = holdings;
    return message_copy(&narrowed);
}

void supply_part(struct core *core, const struct supply_request *request)
{
    struct supply *supply = memory_new(struct supply);
    supply->job = *request->job;
    supply->commit = copy_for_part(request->commit, request->part);
    supply->part = request->part;
    array_append(supply->requests, supply->request_count, *request);
    list_append(&core->supplies, &supply->in_core);
    list_sources(core, supply, request->first_source);
    /* One that is under way may be working from an older record, whose holders have moved. */
    struct supply *twin = find_twin(core, supply, false);
    for (size_t i = 0; twin && i < supply->sources.count; i++)
        nodes_add(&twin->sources, supply->sources.items[i]);
    if (!merge_with_twin(core, supply, false))
        begin_unless_removing(core, supply);
}

void supplies_lose_node(struct core *core, uint64_t node)
{
    list_each (struct supply, supply, &core->supplies, in_core)
        if (supply->task && supply->task->part.holder == node)
            supply->task->cancelled = true;
}

void supplies_tick(struct core *core)
{
    list_each (struct supply, supply, &core->supplies, in_core) {
        for (size_t i = 0; supply->moved && i < supply->request_count; i++)
            if (supply->requests[i].moved)
                *supply->requests[i].moved = true;
        supply->moved = false;
        if (!supply->task)
            begin_unless_removing(core, supply);
    }
}

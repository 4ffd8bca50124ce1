/* Tries this node's disk and its memory, then the holders that are up, the archive, and the rest.
 */
#include "daemon/core/replica/fetch.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/cluster/liveness.h"
#include "daemon/core/cluster/peers.h"
#include "daemon/core/cluster/rpc.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

enum {
    /* In the list of sources. No node has this id. */
    THE_ARCHIVE = 0
};

struct fetch {
    struct list in_core, in_part;
    struct job job;
    Pb__CommitRecord *commit;
    uint32_t part;
    struct fetch_request *requests;
    size_t request_count;

    struct nodes sources;
    size_t next;
    struct task *task; /* NULL until it has begun */
    bool progressed;
    struct nodes damaged;
    char damage[LIMIT_TEXT_BYTES];
    struct error failure; /* other than damage */
};

struct part_key {
    uint64_t id, attempt;
    uint32_t uid, part;
    struct layout_name job;
};

static struct part_key key_of(const struct fetch *fetch)
{
    static_assert(sizeof(struct part_key) == 24 + LAYOUT_NAME_SIZE, "padding would be hashed");
    const Pb__Checkpoint *checkpoint = fetch->commit->checkpoint;
    struct part_key key = {checkpoint->id, checkpoint->attempt, fetch->job.uid, fetch->part};
    text_copy(key.job.text, sizeof key.job.text, fetch->job.key.text);
    return key;
}

static void add_holders(const struct core *core, struct fetch *fetch, bool down)
{
    const Pb__CommitRecord *commit = fetch->commit;
    /* Nodes start at different holders, to share the load. */
    for (size_t i = 0; i < commit->n_holdings; i++) {
        const Pb__Holding *holding =
            commit->holdings[(core->settings.node % commit->n_holdings + i) % commit->n_holdings];
        if (holding_has(holding, fetch->part) && peer_is_down(core, holding->node) == down)
            nodes_add(&fetch->sources, holding->node);
    }
}

static void list_sources(const struct core *core, struct fetch *fetch, uint64_t first)
{
    nodes_add(&fetch->sources, core->settings.node);
    if (first)
        nodes_add(&fetch->sources, first);
    add_holders(core, fetch, false);
    if (fetch->commit->archival == PB__ARCHIVAL__ARCHIVED)
        nodes_add(&fetch->sources, THE_ARCHIVE);
    add_holders(core, fetch, true);
}

/* Another for the same part, that is or is not waiting for the archive, which may be stuck. */
static struct fetch *find_duplicate(struct core *core, const struct fetch *of, bool at_archive)
{
    struct part_key key = key_of(of);
    const struct list *same = multimap_find(&core->fetches_by_part, &key, sizeof key);
    list_each (struct fetch, fetch, same, in_part)
        if (fetch != of &&
            (fetch->task && fetch->task->kind == TASK_ARCHIVE_DOWNLOAD) == at_archive)
            return fetch;
    return NULL;
}

static void unlist(struct core *core, struct fetch *fetch)
{
    struct part_key key = key_of(fetch);
    multimap_remove(&core->fetches_by_part, &key, sizeof key, &fetch->in_part);
    list_remove(&fetch->in_core);
}

static void free_fetch(struct fetch *fetch)
{
    free(fetch->requests);
    nodes_clear(&fetch->sources);
    nodes_clear(&fetch->damaged);
    message_free(fetch->commit);
    free(fetch);
}

static bool merge_with_duplicate(struct core *core, struct fetch *fetch, bool at_archive)
{
    struct fetch *duplicate = find_duplicate(core, fetch, at_archive);
    if (!duplicate)
        return false;
    for (size_t i = 0; i < fetch->request_count; i++)
        array_append(duplicate->requests, duplicate->request_count, fetch->requests[i]);
    unlist(core, fetch);
    free_fetch(fetch);
    return true;
}

static void request_repair(struct core *core, struct fetch *fetch, uint64_t node)
{
    Pb__ReplicaRequest request =
        MESSAGE(replica_request, .kind = PB__REPLICA_REQUEST__KIND__STORE, .commit = fetch->commit,
                .n_parts = 1, .parts = &fetch->part);
    rpc_send(core, node, &fetch->job, PEER(REPLICA_REQUEST, replica_request, &request), NULL);
}

static void finish(struct core *core, struct fetch *fetch, const struct error *error)
{
    struct error note = {0};
    if (!error->code && fetch->damaged.count) {
        error_set(&note, ERROR_NONE,
                  "checkpoint %" PRIu64 " was damaged (%s); another copy was used",
                  fetch->commit->checkpoint->id, fetch->damage);
        emit_log(core, LOG_WARNING, &fetch->job, "%s", note.text);
        core->counters.repaired_parts += nodes_contain(&fetch->damaged, core->settings.node);
        for (size_t i = 0; i < fetch->damaged.count; i++)
            if (fetch->damaged.items[i] != core->settings.node &&
                fetch->damaged.items[i] != THE_ARCHIVE)
                request_repair(core, fetch, fetch->damaged.items[i]);
    }
    struct fetch *slower = error->code ? NULL : find_duplicate(core, fetch, true);
    if (slower)
        slower->task->cancelled = true;
    unlist(core, fetch);
    for (size_t i = 0; i < fetch->request_count; i++)
        fetch->requests[i].done(core, fetch->requests[i].owner, fetch->part, error,
                                note.text[0] ? note.text : NULL);
    free_fetch(fetch);
}

static void note_failure(struct core *core, struct fetch *fetch, uint64_t source,
                         const struct error *error)
{
    char where[LIMIT_NAME_BYTES + 16] = "in the archive";
    if (source != THE_ARCHIVE)
        text_format(where, sizeof where, "on node %s", peer_name(core, source));
    bool is_holder = holding_has(commit_holding(fetch->commit, source), fetch->part);
    if (error->code != ERROR_LOST) {
        error_set(
            &fetch->failure, error->code == ERROR_NO_SPACE ? ERROR_NO_SPACE : ERROR_UNAVAILABLE,
            "cannot get %s, which is %s: %s", layout_part(fetch->part).text, where, error->text);
    } else if (is_holder || source == THE_ARCHIVE) {
        core->counters.damaged_parts += source == core->settings.node;
        text_append(fetch->damage, sizeof fetch->damage, "%s%s, %s", fetch->damage[0] ? "; " : "",
                    where, error->text);
        if (!peer_is_gone(core, source))
            nodes_add(&fetch->damaged, source);
    }
}

static void try_next(struct core *core, struct fetch *fetch);

static void tried(struct core *core, struct task *task);

static bool rewrite_from_memory(struct core *core, struct fetch *fetch)
{
    struct task *task =
        resident_rewrite(core, &fetch->job, fetch->commit, fetch->part, tried, fetch);
    if (task) {
        task->progressed = &fetch->progressed;
        fetch->task = task;
    }
    return task != NULL;
}

static void tried(struct core *core, struct task *task)
{
    struct fetch *fetch = task->owner;
    local_job_open(core, &fetch->job);
    if (!task->error.code) {
        core->counters.fetched_bytes += task->kind == TASK_VERIFY_PART ? 0 : task->part.bytes;
        finish(core, fetch, &task->error);
        return;
    }
    if (task->kind == TASK_REWRITE_PART) {
        try_next(core, fetch);
        return;
    }
    /* One that was slower starts again, and finds the part here. */
    if (task->kind == TASK_ARCHIVE_DOWNLOAD && task->cancelled && !core->winding_down)
        fetch->next = 0;
    else
        note_failure(core, fetch, fetch->sources.items[fetch->next++], &task->error);
    if (task->kind == TASK_VERIFY_PART && task->error.code == ERROR_LOST &&
        rewrite_from_memory(core, fetch))
        return;
    if (task->kind != TASK_ARCHIVE_DOWNLOAD || !merge_with_duplicate(core, fetch, false))
        try_next(core, fetch);
}

static bool can_ask(const struct core *core, uint64_t source, struct error *error)
{
    if (source == core->settings.node)
        return true;
    if (core->winding_down)
        return fail(error, ERROR_UNAVAILABLE, "epochd is stopping");
    if (source == THE_ARCHIVE)
        return core->settings.archive ||
               fail(error, ERROR_UNAVAILABLE, "node %s has no --archive", core->settings.node_name);
    if (peer_is_gone(core, source))
        return fail(error, ERROR_LOST, "the node was replaced or forgotten");
    return membership_find(core->membership, source) ||
           fail(error, ERROR_UNAVAILABLE, "its address is unknown");
}

static void ask(struct core *core, struct fetch *fetch, uint64_t source)
{
    enum task_kind kind = source == core->settings.node ? TASK_VERIFY_PART
                          : source == THE_ARCHIVE       ? TASK_ARCHIVE_DOWNLOAD
                                                        : TASK_FETCH_PART;
    struct task *task = fetch->task = emit_task(core, kind, &fetch->job, tried, fetch);
    task->progressed = &fetch->progressed;
    task->archive = archive_recorded_id(core);
    task->part.commit = fetch->commit;
    task->part.number = fetch->part;
    /* Nodes that do not last would never get to the scrub that finds a file missing for good. */
    task->part.is_absence_loss = kind == TASK_ARCHIVE_DOWNLOAD &&
                                 core->settings.tuning.archive_keep == ARCHIVE_KEEP_ALL &&
                                 core->now.unix_ms - fetch->commit->archive_checked_ms >=
                                     core->settings.tuning.repair_after_ms;
    bool bounded = true;
    for (size_t i = 0; i < fetch->request_count; i++)
        bounded &= fetch->requests[i].bounded;
    if (bounded)
        task->limits = accounts_disk_limits(core);
    if (kind == TASK_FETCH_PART) {
        liveness_track(core, source);
        task->part.holder = source;
        text_copy(task->part.address, sizeof task->part.address,
                  membership_find(core->membership, source)->record->address);
    }
}

static void try_next(struct core *core, struct fetch *fetch)
{
    struct error error;
    for (; fetch->next < fetch->sources.count; fetch->next++) {
        uint64_t source = fetch->sources.items[fetch->next];
        if (source == THE_ARCHIVE && merge_with_duplicate(core, fetch, true))
            return;
        if (can_ask(core, source, &error)) {
            ask(core, fetch, source);
            return;
        }
        note_failure(core, fetch, source, &error);
    }
    if (fetch->damage[0])
        error_set(&error, ERROR_LOST, "%s", fetch->damage);
    else
        error_set(&error, ERROR_LOST, "no node holds %s", layout_part(fetch->part).text);
    finish(core, fetch, fetch->failure.code ? &fetch->failure : &error);
}

/* Files that are on their way out would pass the check, and then vanish. */
static void begin_unless_removing(struct core *core, struct fetch *fetch)
{
    if (!core_is_removing(core, &fetch->job, checkpoint_ref_of(fetch->commit->checkpoint)))
        try_next(core, fetch);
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

void fetch_part(struct core *core, const struct fetch_request *request)
{
    struct fetch *fetch = memory_new(struct fetch);
    fetch->job = *request->job;
    fetch->commit = copy_for_part(request->commit, request->part);
    fetch->part = request->part;
    array_append(fetch->requests, fetch->request_count, *request);
    list_append(&core->fetches, &fetch->in_core);
    struct part_key key = key_of(fetch);
    multimap_add(&core->fetches_by_part, &key, sizeof key, &fetch->in_part);
    list_sources(core, fetch, request->first_source);
    /* One that is under way may be working from an older record, whose holders have moved. */
    struct fetch *duplicate = find_duplicate(core, fetch, false);
    for (size_t i = 0; duplicate && i < fetch->sources.count; i++)
        nodes_add(&duplicate->sources, fetch->sources.items[i]);
    if (!merge_with_duplicate(core, fetch, false))
        begin_unless_removing(core, fetch);
}

void fetches_lose_node(struct core *core, uint64_t node)
{
    list_each (struct fetch, fetch, &core->fetches, in_core)
        if (fetch->task && fetch->task->part.holder == node)
            fetch->task->cancelled = true;
}

void fetches_tick(struct core *core)
{
    list_each (struct fetch, fetch, &core->fetches, in_core) {
        for (size_t i = 0; fetch->progressed && i < fetch->request_count; i++)
            if (fetch->requests[i].progressed)
                *fetch->requests[i].progressed = true;
        fetch->progressed = false;
        if (!fetch->task)
            begin_unless_removing(core, fetch);
    }
}

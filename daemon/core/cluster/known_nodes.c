#include "daemon/core/cluster/known_nodes.h"

#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/state/state.h"
#include "daemon/model/event.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "daemon/model/task.h"

struct known_nodes {
    Pb__KnownNodes *stored; /* NULL if the store does not say */
    struct list writes;     /* the first is under way */
    int64_t retry_at_ms;
    int64_t version; /* of the membership that `stored` is known to match */
    bool is_ending;
};

struct write {
    struct list link;
    Pb__KnownNodes *contents;
    completion *done;
    void *owner;
};

struct known_nodes *known_nodes_new(const struct core_settings *settings)
{
    struct known_nodes *known = memory_new(struct known_nodes);
    const Pb__KnownNodes *stored = settings->known_nodes;
    known->stored = stored ? message_copy(stored) : NULL;
    list_init(&known->writes);
    return known;
}

void known_nodes_free(struct known_nodes *known)
{
    message_free(known->stored);
    free(known);
}

static void write_next(struct core *core);

static void written(struct core *core, struct task *task)
{
    struct known_nodes *known = core->known_nodes;
    scoped_memory struct write *write = task->owner;
    list_remove(&write->link);
    if (task->error.code) {
        message_free(write->contents);
        known->retry_at_ms = core->now.steady_ms + IDLE_TICK_MS;
    } else {
        message_free(known->stored);
        known->stored = write->contents;
        core->catalog = known->stored->catalog;
    }
    write_next(core);
    core->due.membership_sync = true;
    if (write->done)
        write->done(core, write->owner, &task->error);
}

static void write_next(struct core *core)
{
    struct write *write = list_first(&core->known_nodes->writes, struct write, link);
    if (write)
        emit_task(core, TASK_BIND, NULL, written, write)->known_nodes = write->contents;
}

static void queue_write(struct core *core, struct write write)
{
    struct list *writes = &core->known_nodes->writes;
    bool is_first = list_is_empty(writes);
    struct write *queued = memory_copy(&write, sizeof write);
    list_append(writes, &queued->link);
    if (is_first)
        write_next(core);
}

static void add(Pb__KnownNodes *list, uint64_t node, char *name)
{
    array_append(list->others, list->n_others,
                 message_copy(&(Pb__KnownNode)MESSAGE(known_node, .node = node, .name = name)));
}

static bool is_to_remember(const struct core *core, const Pb__NodeRecord *record)
{
    return record->node != core->settings.node && record->mode != PB__NODE_MODE__GONE &&
           !record->is_apart;
}

static Pb__KnownNodes *list_members(const struct core *core, uint64_t catalog)
{
    Pb__KnownNodes *list = message_copy(&(Pb__KnownNodes)MESSAGE(
        known_nodes, .format = RECORD_FORMAT, .node = core->settings.node, .catalog = catalog));
    for (size_t i = 0; i < core->membership->count; i++) {
        const Pb__NodeRecord *record = core->membership->ring[i]->record;
        if (is_to_remember(core, record))
            add(list, record->node, record->name);
    }
    return list;
}

void known_nodes_bind(struct core *core, uint64_t catalog, completion *done, void *owner)
{
    queue_write(core, (struct write){.contents = list_members(core, catalog), done, owner});
}

void known_nodes_update(struct core *core)
{
    struct known_nodes *known = core->known_nodes;
    const Pb__KnownNodes *stored = known->stored;
    if (!list_is_empty(&known->writes) || core->now.steady_ms < known->retry_at_ms ||
        known->version == core->membership->version)
        return;
    Pb__KnownNodes *list = list_members(core, core->catalog);
    /* The catalog may be an old copy, which has not heard of them. */
    for (size_t i = 0; stored && i < stored->n_others; i++)
        if (!membership_find(core->membership, stored->others[i]->node))
            add(list, stored->others[i]->node, stored->others[i]->name);
    if (stored && message_equal(stored, list)) {
        known->version = core->membership->version;
        message_free(list);
    } else {
        queue_write(core, (struct write){.contents = list});
    }
}

static void identity_taken(struct core *core, struct task *task)
{
    message_free(task->owner);
    if (task->error.code)
        emit(core,
             (struct action){.kind = ACTION_FAILED, .text = memory_copy_text(task->error.text)});
    else
        emit(core, (struct action){.kind = ACTION_RESTART});
}

void known_nodes_take_new_identity(struct core *core)
{
    struct known_nodes *known = core->known_nodes;
    /* A write that came later would bring the old one back. */
    if (!list_is_empty(&known->writes) || known->is_ending)
        return;
    known->is_ending = true;
    Pb__KnownNodes *list = list_members(core, core->catalog);
    emit_task(core, TASK_NEW_IDENTITY, NULL, identity_taken, list)->known_nodes = list;
}

/* The node itself, or one that has its name since its disk was wiped. */
static const Pb__NodeRecord *find(const struct core *core, const Pb__KnownNode *known)
{
    const struct peer *peer = membership_find(core->membership, known->node);
    for (size_t i = 0; !peer && i < core->membership->count; i++)
        if (strcmp(core->membership->ring[i]->record->name, known->name) == 0)
            peer = core->membership->ring[i];
    return peer ? peer->record : NULL;
}

const char *known_nodes_find_absent(const struct core *core)
{
    const Pb__KnownNodes *stored = core->known_nodes->stored;
    for (size_t i = 0; stored && i < stored->n_others; i++)
        if (!find(core, stored->others[i]))
            return stored->others[i]->name;
    return NULL;
}

bool known_nodes_are_known(const struct core *core)
{
    return core->known_nodes->stored || !*core->settings.address;
}

bool known_nodes_are_here(const struct core *core)
{
    const Pb__KnownNodes *stored = core->known_nodes->stored;
    for (size_t i = 0; stored && i < stored->n_others; i++) {
        const Pb__NodeRecord *record = find(core, stored->others[i]);
        if (record && !record->is_apart)
            return true;
    }
    return false;
}

#include "daemon/core/cluster/errand.h"

#include "daemon/core/cluster/archive_watch.h"
#include "daemon/core/cluster/roster.h"

enum {
    /* In failure time-outs. A node that answers pings but reports nothing has a stuck disk. */
    PATIENCE = 12
};

struct errand {
    struct list in_core;
    uint64_t id, node;
    int64_t heard_ms;
    struct errand_owner owner;
};

void errand_send(struct core *core, uint64_t node, const struct job *job, Pb__Peer *message,
                 const struct errand_owner *owner)
{
    message->has_errand = true;
    message->errand = core_new_id(core);
    emit_to_peer(core, node, job, message->attempt, message);
    if (!owner)
        return;
    struct errand *errand = memory_new(struct errand);
    *errand = (struct errand){
        .id = message->errand, .node = node, .heard_ms = core->now.steady_ms, .owner = *owner};
    list_append(&core->errands, &errand->in_core);
}

static void end(struct core *core, struct errand *errand, const Pb__Report *report,
                const struct error *error)
{
    list_remove(&errand->in_core);
    errand->owner.done(core, errand->owner.owner, errand->node, report, error);
    free(errand);
}

void errands_hear(struct core *core, uint64_t sender, const Pb__Peer *message)
{
    const Pb__Report *report = message->report;
    list_each (struct errand, errand, &core->errands, in_core) {
        if (errand->id != message->errand || errand->node != sender)
            continue;
        errand->heard_ms = core->now.steady_ms;
        if (errand->owner.moved)
            *errand->owner.moved = true;
        struct error error;
        message_to_error(report->failure, &error);
        if (!report->more)
            end(core, errand, report, &error);
        else if (errand->owner.more)
            errand->owner.more(errand->owner.owner, sender, report);
        return;
    }
}

/* Their owners may send new errands at once, which must not be cut off with them. */
static void end_all(struct core *core, struct list *doomed, const char *why)
{
    list_each (struct errand, errand, doomed, in_core) {
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "node %s %s", roster_name(core, errand->node), why);
        end(core, errand, NULL, &error);
    }
}

static void doom(struct list *doomed, struct errand *errand)
{
    list_remove(&errand->in_core);
    list_append(doomed, &errand->in_core);
}

void errands_lose_node(struct core *core, uint64_t node)
{
    struct list doomed;
    list_init(&doomed);
    list_each (struct errand, errand, &core->errands, in_core)
        if (errand->node == node)
            doom(&doomed, errand);
    end_all(core, &doomed, "is out of reach");
}

void errands_tick(struct core *core)
{
    struct list doomed;
    list_init(&doomed);
    int64_t overdue_ms = core->now.steady_ms - PATIENCE * core->settings.failure_timeout_ms;
    list_each (struct errand, errand, &core->errands, in_core)
        if (core->winding_down || errand->heard_ms < overdue_ms)
            doom(&doomed, errand);
    end_all(core, &doomed, "did not finish in time");
}

void errand_report(struct core *core, struct asker asker, Pb__Report *report)
{
    Pb__Peer *message = PEER(REPORT, report, report);
    message->has_errand = true;
    message->errand = asker.errand;
    emit_to_peer(core, asker.node, NULL, 0, message);
}

void errand_finish(struct core *core, struct asker asker, const struct error *error)
{
    struct error outage = {0};
    archive_watch_check(core, &outage);
    errand_report(core, asker,
                  &(Pb__Report)MESSAGE(report, .failure = WIRE_ERROR(error),
                                       .archive_problem = WIRE_ERROR(&outage)));
}

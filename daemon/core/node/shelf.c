/*
 * A patrol lists the directories first and reads the catalog second, so whatever was committed when
 * a directory was seen is in the ledger. A mark that is ahead of the ledger shows that the catalog
 * is an old copy, and then nothing is removed.
 */
#include "daemon/core/node/shelf.h"

#include <inttypes.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/core/cluster/enrolment.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/coordinator/coordinator.h"
#include "daemon/core/node/tidy.h"
#include "daemon/core/node/upkeep.h"

#define LONG_AGO_MS INT64_MIN

enum {
    BACKGROUND_PATROLS = 4
};

struct waiter {
    struct list link;
    bool *moved;
    shelf_ready *ready;
    void *owner;
};

struct shelf *shelf_find(const struct core *core, const struct job *job)
{
    const struct list *shelves = job_index_find(&core->shelves_by_job, job);
    return list_first(shelves, struct shelf, in_job);
}

struct shelf *shelf_open(struct core *core, const struct job *job)
{
    struct shelf *shelf = shelf_find(core, job);
    if (shelf) {
        if (job->name[0])
            shelf->job = *job;
        shelf->vacant = false;
        return shelf;
    }
    shelf = memory_new(struct shelf);
    shelf->job = *job;
    shelf->patrolled_ms = core->now.steady_ms;
    list_init(&shelf->waiters);
    list_append(&core->shelves, &shelf->in_core);
    job_index_add(&core->shelves_by_job, job, &shelf->in_job);
    core->shelf_count++;
    return shelf;
}

/* One with no name awaits its first patrol since the start, and may well be vacant. */
bool shelves_have_room(const struct core *core, const struct job *job, struct error *error)
{
    if (core->shelf_count < LIMIT_JOBS)
        return true;
    size_t others = 0;
    list_each (struct shelf, shelf, &core->shelves, in_core)
        others += shelf->job.uid == job->uid && shelf->job.name[0] && !job_equal(&shelf->job, job);
    return others < LIMIT_JOBS ||
           fail(error, ERROR_NO_SPACE,
                "uid %" PRIu32 " is at its limit of %d jobs on node %s; remove some with `epochctl "
                "rm`",
                job->uid, LIMIT_JOBS, core->settings.node_name);
}

static void set_busy(struct core *core, struct shelf *shelf, bool busy)
{
    core->busy_shelves += (size_t)busy - shelf->busy;
    shelf->busy = busy;
}

static bool is_due(const struct core *core, const struct shelf *shelf)
{
    return shelf->patrolled_ms <= core->now.steady_ms - core->settings.tuning.repair_after_ms;
}

static void make_due(struct core *core, struct shelf *shelf)
{
    if (shelf->patrolled_ms == LONG_AGO_MS)
        return;
    shelf->patrolled_ms = LONG_AGO_MS;
    list_remove(&shelf->in_core);
    list_prepend(&core->shelves, &shelf->in_core);
}

static void advance(struct core *core, struct shelf *shelf);
static void start_due_patrols(struct core *core);

/*
 * A job that saves often must not prune much in favour of a best checkpoint that has vanished, so
 * that is not left to the next patrol. Marks do not say who holds what, but the last survey does.
 */
static void notice_vanished(struct core *core, struct shelf *shelf,
                            const struct tidy_result *result)
{
    for (size_t i = 0; i < shelf->stored_count; i++) {
        const Pb__Kept *kept = mark_find(result->mark, shelf->stored[i]);
        if (kept && !kept->pruned && !survey_find(result->survey, shelf->stored[i]))
            shelf->wants_patrol |= !core->stopping;
    }
    free(shelf->stored);
    shelf->stored_count = result->survey->count;
    shelf->stored = memory_zeroed(shelf->stored_count, sizeof *shelf->stored);
    for (size_t i = 0; i < shelf->stored_count; i++)
        shelf->stored[i] = result->survey->found[i].ref;
}

static void tidied(struct core *core, void *owner, const struct tidy_result *result)
{
    struct shelf *shelf = owner;
    if (result->error->code)
        emit_log(core, LOG_WARNING, &shelf->job, "%s", result->error->text);
    else
        notice_vanished(core, shelf, result);
    set_busy(core, shelf, false);
    advance(core, shelf);
    start_due_patrols(core);
}

static void tidy(struct core *core, struct shelf *shelf, Pb__Mark *mark)
{
    enrolment_note_job(core);
    set_busy(core, shelf, true);
    tidy_begin(core, &shelf->job, mark, false, &shelf->moved, tidied, shelf);
}

static void end_patrol(struct core *core, struct shelf *shelf, const struct error *error)
{
    if (error->code && !shelf->trouble.code && !core->stopping)
        emit_log(core, LOG_WARNING, &shelf->job, "%s", error->text);
    shelf->trouble = *error;
    survey_clear(&shelf->survey);
    set_busy(core, shelf, false);
}

static bool check_ledger(struct core *core, const struct shelf *shelf, const struct ledger *ledger,
                         struct error *error)
{
    if (shelf->survey.marked_sequence > (ledger->record ? ledger->record->sequence : 0))
        enrolment_doubt(core);
    return enrolment_trust(core, error) == TRUST_GIVEN;
}

static void ledger_read(struct core *core, struct query *query)
{
    struct shelf *shelf = query->owner;
    SCOPED(ledger_clear) struct ledger ledger = {0};
    struct error error = {0};
    bool sound = ledger_load(&ledger, query, &error) && check_ledger(core, shelf, &ledger, &error);
    if (sound && ledger.record) {
        text_copy(shelf->job.name, sizeof shelf->job.name, ledger.record->name);
        shelf->vacant &= !upkeep_review(core, shelf, &ledger);
    }
    shelf->vacant &= sound && shelf->survey.count == 0;
    end_patrol(core, shelf, &error);
    if (sound && ledger.record)
        tidy(core, shelf, ledger_mark(&ledger));
    else
        advance(core, shelf);
}

static void surveyed(struct core *core, struct task *task)
{
    struct shelf *shelf = task->owner;
    shelf->survey = task->survey;
    task->survey = (struct survey){0};
    if (!task->error.code) {
        emit_query(core, ledger_query(core->catalog, &shelf->job), ledger_read, shelf);
        return;
    }
    shelf->vacant = false;
    end_patrol(core, shelf, &task->error);
    advance(core, shelf);
}

static void patrol(struct core *core, struct shelf *shelf)
{
    shelf->wants_patrol = false;
    set_busy(core, shelf, true);
    /* Until the patrol, or anything that happens meanwhile, shows otherwise. */
    shelf->vacant = true;
    shelf->patrolled_ms = core->now.steady_ms;
    list_remove(&shelf->in_core);
    list_append(&core->shelves, &shelf->in_core);
    emit_task(core, TASK_SURVEY_JOB, &shelf->job, surveyed, shelf)->survey.with_parts = true;
}

static void advance(struct core *core, struct shelf *shelf)
{
    while (!shelf->busy) {
        struct waiter *waiter = list_first(&shelf->waiters, struct waiter, link);
        if (shelf->news) {
            tidy(core, shelf, shelf->news);
            shelf->news = NULL;
        } else if (shelf->wants_patrol) {
            patrol(core, shelf);
        } else if (waiter) {
            list_remove(&waiter->link);
            waiter->ready(core, waiter->owner, &shelf->trouble);
            free(waiter);
        } else {
            return;
        }
    }
}

void shelf_tidy(struct core *core, const struct job *job, const Pb__Mark *mark)
{
    if (mark->catalog != core->catalog)
        return;
    struct shelf *shelf = shelf_open(core, job);
    if (!shelf->news || shelf->news->record->sequence < mark->record->sequence) {
        message_free(shelf->news);
        shelf->news = message_copy(mark);
    }
    bool coordinates = mark->record->coordinator == core->settings.node;
    bool is_running = coordinates && coordinator_is_active(core, job);
    if ((coordinates && core->settings.has_archive) || (shelf->summary.attempt && !is_running))
        make_due(core, shelf);
    advance(core, shelf);
}

void shelf_patrol(struct core *core, const struct job *job)
{
    struct shelf *shelf = shelf_open(core, job);
    shelf->wants_patrol = true;
    advance(core, shelf);
}

void shelf_await(struct core *core, const struct job *job, bool *moved, shelf_ready *ready,
                 void *owner)
{
    struct shelf *shelf = shelf_open(core, job);
    struct waiter *waiter = memory_new(struct waiter);
    *waiter = (struct waiter){.moved = moved, .ready = ready, .owner = owner};
    list_append(&shelf->waiters, &waiter->link);
    advance(core, shelf);
}

void shelf_patrol_soon(struct core *core, const struct job *job)
{
    make_due(core, shelf_open(core, job));
}

void shelves_patrol_soon(struct core *core)
{
    list_each (struct shelf, shelf, &core->shelves, in_core)
        shelf->patrolled_ms = LONG_AGO_MS;
}

static void tell_those_up(struct core *core, const struct job *job, const struct nodes *nodes,
                          Pb__Peer *message)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (!roster_is_down(core, nodes->items[i]))
            emit_to_peer(core, nodes->items[i], job, 0, message);
}

void shelf_nudge(struct core *core, const struct job *job, const struct nodes *nodes)
{
    tell_those_up(core, job, nodes, PEER(PATROL, patrol, EMPTY_MESSAGE));
}

void shelf_announce(struct core *core, const struct job *job, const struct ledger *ledger,
                    struct nodes *others)
{
    Pb__Mark *mark = ledger_mark(ledger);
    ledger_add_holders(ledger, others);
    tell_those_up(core, job, others, PEER(TIDY, tidy, mark));
    message_free(mark);
}

static void start_due_patrols(struct core *core)
{
    struct error ignored;
    if (core->stopping || enrolment_trust(core, &ignored) != TRUST_GIVEN)
        return;
    list_each (struct shelf, shelf, &core->shelves, in_core) {
        if (core->busy_shelves >= BACKGROUND_PATROLS || !is_due(core, shelf))
            return;
        if (!shelf->busy)
            patrol(core, shelf);
    }
}

static void free_shelf(struct core *core, struct shelf *shelf)
{
    job_index_remove(&core->shelves_by_job, &shelf->job, &shelf->in_job);
    core->shelf_count--;
    list_remove(&shelf->in_core);
    summary_clear(&shelf->summary);
    free(shelf->stored);
    free(shelf);
}

void shelves_tick(struct core *core)
{
    list_each (struct shelf, shelf, &core->shelves, in_core) {
        list_each (struct waiter, waiter, &shelf->waiters, link)
            *waiter->moved |= shelf->moved;
        shelf->moved = false;
        if (shelf->vacant && !shelf->busy && !shelf->repairing && !shelf->archiving &&
            !shelf->shedding)
            free_shelf(core, shelf);
    }
    start_due_patrols(core);
}

void shelves_free(struct core *core)
{
    list_each (struct shelf, shelf, &core->shelves, in_core)
        free_shelf(core, shelf);
}

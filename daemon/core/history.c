#include "daemon/core/history.h"

#include <string.h>

#include "proto/scope.h"

/* Copies the newest that leave room for one more, and returns how many those are. */
static size_t keep_newest(void *to, size_t capacity, const void *from, size_t count)
{
    size_t kept = count < capacity ? count : capacity - 1;
    if (kept)
        memmove(to, (void *const *)from + count - kept, kept * sizeof(void *));
    return kept;
}

static const Pb__PastLaunch *last_launch(const Pb__JobRecord *record)
{
    return record->n_launches ? record->launches[record->n_launches - 1] : NULL;
}

void history_add_launch(struct change *change, int64_t now_ms)
{
    Pb__JobRecord *record = &change->record;
    struct change_to_history *room = &change->history;
    const Pb__PastLaunch *last = last_launch(record);
    room->started = (Pb__PastLaunch)MESSAGE(
        past_launch, .launch = record->launch, .attempt = record->attempt, .started_ms = now_ms,
        .restarted = last && !record_was_finished_by(record, last->launch));
    record->n_launches =
        keep_newest(room->launches, LIMIT_PAST_LAUNCHES, record->launches, record->n_launches);
    record->launches = room->launches;
    record->launches[record->n_launches++] = &room->started;
}

void history_add_commit(struct change *change, const Pb__Checkpoint *checkpoint, int64_t now_ms)
{
    Pb__JobRecord *record = &change->record;
    struct change_to_history *room = &change->history;
    room->committed = (Pb__PastCommit)MESSAGE(
        past_commit, .at_ms = now_ms, .attempt = checkpoint->attempt, .id = checkpoint->id,
        .position = checkpoint->position, .series = checkpoint->series);
    record->n_commits =
        keep_newest(room->commits, LIMIT_PAST_COMMITS, record->commits, record->n_commits);
    record->commits = room->commits;
    record->commits[record->n_commits++] = &room->committed;
}

bool history_end_launch(struct change *change, uint64_t launch, Pb__Ending *ending)
{
    Pb__JobRecord *record = &change->record;
    struct change_to_history *room = &change->history;
    size_t count =
        keep_newest(room->launches, COUNT_OF(room->launches), record->launches, record->n_launches);
    for (size_t i = 0; i < count; i++) {
        if (room->launches[i]->launch != launch)
            continue;
        room->ended = *room->launches[i];
        room->ended.ending = ending;
        room->launches[i] = &room->ended;
        record->launches = room->launches;
        record->n_launches = count;
        return true;
    }
    return false;
}

void history_forget(struct change *change)
{
    change->record.n_launches = change->record.n_commits = 0;
}

const Pb__Ending *history_last_ending(const Pb__JobRecord *record)
{
    return record->n_launches ? last_launch(record)->ending : NULL;
}

static char *cause_of_restart(const Pb__JobRecord *record, size_t launch)
{
    const Pb__Ending *before = launch > 0 ? record->launches[launch - 1]->ending : NULL;
    return record->launches[launch]->restarted && before ? before->cause : NULL;
}

char *history_restart_cause(const Pb__JobRecord *record)
{
    return record->n_launches ? cause_of_restart(record, record->n_launches - 1) : NULL;
}

int64_t history_last_active_ms(const Pb__JobRecord *record)
{
    const Pb__Ending *ending = history_last_ending(record);
    int64_t ms = record->started_ms;
    if (record->n_commits && record->commits[record->n_commits - 1]->at_ms > ms)
        ms = record->commits[record->n_commits - 1]->at_ms;
    return ending && ending->at_ms > ms ? ending->at_ms : ms;
}

/* Attempts give the order, since the clocks of their coordinators may differ. */
struct replay {
    const Pb__JobRecord *record;
    Pb__EventRow *const *failures;
    size_t failure_count, next_failure, next_commit;
    history_visitor *visit;
    void *context;
};

static void replay_failures(struct replay *replay, uint64_t attempt, int64_t until_ms)
{
    for (; replay->next_failure < replay->failure_count; replay->next_failure++) {
        Pb__EventRow *failure = replay->failures[replay->next_failure];
        if (failure->attempt > attempt ||
            (failure->attempt == attempt && failure->at_ms > until_ms))
            return;
        replay->visit(replay->context, failure);
    }
}

static void replay_saves(struct replay *replay, uint64_t last_attempt)
{
    for (; replay->next_commit < replay->record->n_commits; replay->next_commit++) {
        const Pb__PastCommit *past = replay->record->commits[replay->next_commit];
        if (past->attempt > last_attempt)
            break;
        replay_failures(replay, past->attempt, past->at_ms);
        Pb__Commit commit =
            MESSAGE(commit, .id = past->id, .position = past->position, .series = past->series);
        replay->visit(replay->context,
                      &(Pb__EventRow)MESSAGE(event_row, .at_ms = past->at_ms, .kind = "commit",
                                             .attempt = past->attempt, .commit = &commit));
    }
    replay_failures(replay, last_attempt, INT64_MAX);
}

void history_visit(const Pb__JobRecord *record, Pb__EventRow *const *failures, size_t count,
                   history_visitor *visit, void *context)
{
    struct replay replay = {record, failures, count, 0, 0, visit, context};
    for (size_t i = 0; i < record->n_launches; i++) {
        const Pb__PastLaunch *launch = record->launches[i];
        const Pb__Ending *ending = launch->ending;
        replay_saves(&replay, launch->attempt - 1);
        visit(context, &(Pb__EventRow)MESSAGE(event_row, .at_ms = launch->started_ms,
                                              .kind = launch->restarted ? "restart" : "start",
                                              .attempt = launch->attempt,
                                              .cause = cause_of_restart(record, i)));
        if (!ending)
            continue;
        replay_saves(&replay, ending->attempt);
        visit(context, &(Pb__EventRow)MESSAGE(event_row, .at_ms = ending->at_ms,
                                              .kind = ending->cause ? "end" : "finish",
                                              .attempt = ending->attempt, .cause = ending->cause));
    }
    replay_saves(&replay, UINT64_MAX);
}

#include "daemon/model/history.h"

#include <string.h>

#include "common/text.h"
#include "daemon/model/goodput.h"
#include "daemon/model/ledger.h"

/* Copies the last pointers of an array, and returns how many. */
static size_t keep_newest(void *to, size_t most, const void *from, size_t count)
{
    size_t kept = count < most ? count : most;
    if (kept)
        memmove(to, (void *const *)from + count - kept, kept * sizeof(void *));
    return kept;
}

static const Pb__PastLaunch *last_launch(const Pb__JobRecord *record)
{
    return record->n_launches ? record->launches[record->n_launches - 1] : NULL;
}

const Pb__PastLaunch *history_find_launch(const Pb__JobRecord *record, uint64_t launch)
{
    for (size_t i = 0; i < record->n_launches; i++)
        if (record->launches[i]->launch == launch)
            return record->launches[i];
    return NULL;
}

void history_add_launch(struct change *change, const char *scheduler_job, int64_t now_ms)
{
    Pb__JobRecord *record = &change->record;
    struct change_to_history *room = &change->history;
    const Pb__PastLaunch *last = last_launch(record);
    uint32_t failures = goodput_failures_in_a_row(record);
    room->started = (Pb__PastLaunch)MESSAGE(
        past_launch, .launch = record->launch, .attempt = record->attempt, .started_ms = now_ms,
        .restarted = last && !record_was_finished_by(record, last->launch), .has_coordinator = true,
        .coordinator = record->coordinator, .scheduler_job = (char *)scheduler_job,
        .has_failures_before = failures > 0, .failures_before = failures);
    if (record->n_launches >= LIMIT_PAST_LAUNCHES)
        goodput_keep_oldest(record, &room->costs, now_ms);
    record->n_launches =
        keep_newest(room->launches, LIMIT_PAST_LAUNCHES - 1, record->launches, record->n_launches);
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
        keep_newest(room->commits, LIMIT_PAST_COMMITS - 1, record->commits, record->n_commits);
    record->commits = room->commits;
    record->commits[record->n_commits++] = &room->committed;
}

Pb__PastLaunch *history_change_launch(struct change *change, uint64_t launch)
{
    Pb__JobRecord *record = &change->record;
    struct change_to_history *room = &change->history;
    record->n_launches =
        keep_newest(room->launches, LIMIT_PAST_LAUNCHES, record->launches, record->n_launches);
    record->launches = room->launches;
    for (size_t i = 0; i < record->n_launches; i++) {
        if (room->launches[i]->launch == launch) {
            room->changed = *room->launches[i];
            return room->launches[i] = &room->changed;
        }
    }
    return NULL;
}

void history_guess_ending(struct change *change, bool out_of_reach, int64_t now_ms,
                          int64_t last_seen_ms)
{
    const Pb__JobRecord *record = &change->record;
    struct change_to_history *room = &change->history;
    const Pb__PastLaunch *last = last_launch(record);
    bool failed = !record_was_finished_by(record, last->launch);
    text_format(room->cause, sizeof room->cause,
                out_of_reach ? "node %s, where the chief ran, was out of reach"
                             : "its workers ended while epochd on node %s was not running",
                record->coordinator_name);
    room->guessed = (Pb__Ending)MESSAGE(
        ending, .at_ms = now_ms, .attempt = record->attempt, .cause = failed ? room->cause : NULL,
        .has_stopped_ms = true, .stopped_ms = last_seen_ms, .has_is_estimate = !last_seen_ms,
        .is_estimate = !last_seen_ms, .has_failed = failed, .failed = failed,
        .node = failed ? record->coordinator_name : NULL);
    history_change_launch(change, last->launch)->ending = &room->guessed;
}

void history_correct_ending(struct change *change, const Pb__PastLaunch *launch,
                            int64_t last_seen_ms)
{
    Pb__Ending *ending = &change->history.guessed;
    *ending = *launch->ending;
    ending->has_is_estimate = ending->is_estimate = false;
    ending->stopped_ms = last_seen_ms < ending->at_ms ? last_seen_ms : ending->at_ms;
    history_change_launch(change, launch->launch)->ending = ending;
}

void history_forget(struct change *change)
{
    change->record.n_launches = change->record.n_commits = change->record.n_costs = 0;
}

static const Pb__Ending *last_ending(const Pb__JobRecord *record)
{
    return record->n_launches ? last_launch(record)->ending : NULL;
}

/* A launch that was taken to have ended may yet go on, under a later attempt. */
bool history_lacks_ending(const Pb__JobRecord *record)
{
    const Pb__PastLaunch *last = last_launch(record);
    return last && last->launch == record->launch &&
           (!last->ending || last->ending->attempt < record->attempt);
}

bool history_lost_ending(const Pb__JobRecord *record)
{
    const Pb__PastLaunch *last = last_launch(record);
    return last && !record->launch && !last->ending && goodput_is_known(last);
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

int64_t history_first_try_ms(const Pb__JobRecord *record)
{
    uint64_t saved = record->n_commits ? record->commits[record->n_commits - 1]->attempt : 0;
    int64_t ms = record->started_ms;
    for (size_t i = record->n_launches; i-- > 0 && record->launches[i]->attempt > saved;) {
        ms = record->launches[i]->started_ms;
        if (!record->launches[i]->restarted)
            break;
    }
    return ms;
}

int64_t history_last_active_ms(const Pb__JobRecord *record)
{
    const Pb__Ending *ending = last_ending(record);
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
        int64_t ended_ms = ending->has_stopped_ms ? goodput_last_active_ms(launch) : ending->at_ms;
        visit(context, &(Pb__EventRow)MESSAGE(
                           event_row, .at_ms = ended_ms, .kind = ending->cause ? "end" : "finish",
                           .attempt = ending->attempt, .cause = ending->cause,
                           .has_failed = ending->failed, .failed = ending->failed));
    }
    replay_saves(&replay, UINT64_MAX);
}

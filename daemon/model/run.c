#include "daemon/model/run.h"

#include <inttypes.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/model/query.h"
#include "proto/protocol.h"

enum {
    /* A final state that is damaged falls back, as a backup does. */
    FINAL_BACKUPS = 2
};

bool commit_is_resumable(const Pb__CommitRecord *commit)
{
    return commit_is_in(commit, BACKUP_SERIES) || commit_is_in(commit, FINAL_SERIES);
}

static bool is_released(const struct ledger *ledger, const Pb__CommitRecord *commit)
{
    return ledger->record->clean_exit && commit_is_in(commit, FINAL_SERIES);
}

struct commit_list run_states(const struct ledger *ledger, uint32_t stage)
{
    struct commit_list commit_list = {0};
    for (size_t i = 0; i < ledger->count; i++) {
        Pb__CommitRecord *commit = ledger->commits[i];
        if (commit->stage == stage && commit_is_resumable(commit) && !is_released(ledger, commit))
            array_append(commit_list.commits, commit_list.count, commit);
    }
    return commit_list;
}

bool run_has_state(const struct ledger *ledger, uint32_t stage)
{
    SCOPED(commit_list_clear) struct commit_list states = run_states(ledger, stage);
    return states.count > 0;
}

bool run_is_final(const struct ledger *ledger, const Pb__CommitRecord *commit)
{
    SCOPED(commit_list_clear)
    struct commit_list finals = ledger_stage(ledger, FINAL_SERIES, commit->stage);
    return finals.count > 0 && finals.commits[finals.count - 1] == commit;
}

static size_t count_in(const struct ledger *ledger, const char *series)
{
    SCOPED(commit_list_clear) struct commit_list commit_list = ledger_series(ledger, series);
    return commit_list.count;
}

bool run_has_released_states(const struct ledger *ledger)
{
    return ledger->record->clean_exit && count_in(ledger, FINAL_SERIES) > 0;
}

bool run_has_ended(const struct ledger *ledger)
{
    if (ledger->record->clean_exit)
        return count_in(ledger, BACKUP_SERIES) == 0;
    return ledger->record->finished && count_in(ledger, FINAL_SERIES) == 0;
}

uint32_t run_find_stage(const struct ledger *ledger, uint32_t stage, uint64_t label)
{
    SCOPED(commit_list_clear) struct commit_list own = run_states(ledger, stage);
    const Pb__CommitRecord *newest = own.count ? own.commits[own.count - 1] : NULL;
    if (!newest || !newest->has_label || newest->label == label)
        return stage;
    const Pb__LabelledStage *begun = ledger->record->begun;
    uint32_t found = begun && begun->label == label && begun->stage > stage ? begun->stage : 0;
    for (size_t i = 0; i < ledger->count; i++) {
        const Pb__CommitRecord *commit = ledger->commits[i];
        if (commit->has_label && commit->label == label && commit->stage > stage &&
            (!found || commit->stage < found) && commit_is_resumable(commit) &&
            !is_released(ledger, commit))
            found = commit->stage;
    }
    return found ? found : stage;
}

void run_note_begun(struct change *change, uint32_t stage, uint64_t label)
{
    change->begun = (Pb__LabelledStage)MESSAGE(labelled_stage, .stage = stage, .label = label);
    change->record.begun = &change->begun;
    change->record.finished = false;
}

static const char *find_trait(const Pb__CommitRecord *commit, const char *name)
{
    for (size_t i = 0; i < commit->n_identity; i++)
        if (strcmp(commit->identity[i]->name, name) == 0)
            return commit->identity[i]->value;
    return NULL;
}

bool run_check_identity(const Pb__CommitRecord *commit, Pb__Trait *const *traits, size_t count,
                        struct error *error)
{
    /* Leaves room for the ways on. */
    char differences[LIMIT_TEXT_BYTES * 2 / 3] = "";
    for (size_t i = 0; i < count; i++) {
        const char *saved = find_trait(commit, traits[i]->name);
        if (saved && strcmp(saved, traits[i]->value) != 0)
            text_append(differences, sizeof differences, "%s%s was %s, and is now %s",
                        differences[0] ? "; " : "", traits[i]->name, saved, traits[i]->value);
    }
    return !differences[0] ||
           fail(error, ERROR_MISMATCH,
                "this job's %s at %s is of another experiment: %s. Give this one another job name; "
                "or, to go on from there all the same, join with resume=\"any\" or set "
                "EPOCHD_RESUME=any; or, to delete it, join with fresh=True",
                commit_is_in(commit, FINAL_SERIES) ? "final state" : "backup",
                position_describe(commit->checkpoint->position).text, differences);
}

/* The same launch may run several programs, and each of those is a run of its own. */
static bool restarts(const Pb__Join *join, Pb__RunTag *const *earlier, size_t count)
{
    for (size_t i = 0; i < join->n_run_tags; i++) {
        const Pb__RunTag *tag = join->run_tags[i];
        for (size_t j = 0; j < count; j++)
            if (tag->run == earlier[j]->run && tag->restart && tag->restart != earlier[j]->restart)
                return true;
    }
    return false;
}

static bool has_same_tags(const Pb__Join *join, const Pb__Run *run)
{
    bool same = join->n_run_tags == run->n_tags;
    for (size_t i = 0; same && i < run->n_tags; i++)
        same = message_equal(join->run_tags[i], run->tags[i]);
    return same;
}

void run_add_launch(struct change *change, const Pb__Join *chief)
{
    const Pb__Run *last = change->record.run;
    if (chief->importing || (chief->same_program && last && has_same_tags(chief, last)))
        return;
    bool restarted = last && restarts(chief, last->tags, last->n_tags);
    change->run = (Pb__Run)MESSAGE(run, .n_tags = chief->n_run_tags, .tags = chief->run_tags,
                                   .restarted = restarted,
                                   .fresh_stages = restarted ? last->fresh_stages : 0);
    change->record.run = &change->run;

    const Pb__CleanExit *exit = change->record.clean_exit;
    if (exit && restarts(chief, exit->tags, exit->n_tags) && run_has_ended(change->ledger))
        change->record.clean_exit = NULL;
}

bool run_starts_fresh(const Pb__JobRecord *record, const Pb__Join *chief)
{
    const Pb__Run *run = record->run;
    return chief->fresh && !(run && run->restarted && chief->stage < run->fresh_stages);
}

/* Each takes two edits at most, and the caller still needs some for the final state. */
static bool has_room(const struct change *change)
{
    return change->query->edit_count + 2 * FINAL_BACKUPS + 2 < QUERY_MAX_EDITS;
}

bool run_start_fresh(struct change *change, uint32_t stage)
{
    const struct ledger *ledger = change->ledger;
    change_make_final(change);
    if (stage == 0)
        change_delete_backup(change);
    for (size_t i = 0; stage > 0 && i < ledger->count; i++) {
        if (ledger->commits[i]->stage < stage || !commit_is_resumable(ledger->commits[i]))
            continue;
        if (!has_room(change))
            return false;
        change_discard(change, ledger->commits[i]);
    }
    change->record.finished = false;
    change->record.fingerprint = "";
    change->run = change->record.run ? *change->record.run : (Pb__Run)PB__RUN__INIT;
    change->run.fresh_stages = stage + 1;
    change->record.run = &change->run;
    return true;
}

/* The place of the oldest backup that becomes part of the final state. */
static size_t first_to_keep(const struct commit_list *states)
{
    size_t first = states->count;
    for (size_t i = states->count, kept = 0; i-- > 0 && kept < FINAL_BACKUPS;) {
        if (states->commits[i]->condition == PB__CONDITION__GOOD) {
            first = i;
            kept++;
        }
    }
    return first;
}

/* What stays is moved last, so that a crash between two changes finds the stage unfinished. */
static bool keep_final_state(struct change *change, const struct commit_list *states)
{
    size_t first = first_to_keep(states);
    for (size_t i = 0; i < states->count; i++) {
        if (i >= first && states->commits[i]->condition == PB__CONDITION__GOOD)
            continue;
        if (!has_room(change))
            return false;
        change_discard(change, states->commits[i]);
    }
    for (size_t i = first; i < states->count; i++)
        if (states->commits[i]->condition == PB__CONDITION__GOOD &&
            commit_is_in(states->commits[i], BACKUP_SERIES))
            change_move(change, states->commits[i], FINAL_SERIES);
    return true;
}

bool run_finish_stage(struct change *change, uint32_t stage)
{
    const struct ledger *ledger = change->ledger;
    change_make_final(change);
    /* By itself, since etcd refuses to delete a range of keys and write into it at once. */
    if (run_delete_released_states(change)) {
        change->record.clean_exit = NULL;
        return false;
    }
    change->record.clean_exit = NULL;
    SCOPED(commit_list_clear)
    struct commit_list backups = ledger_stage(ledger, BACKUP_SERIES, stage);
    SCOPED(commit_list_clear) struct commit_list states = run_states(ledger, stage);
    if (backups.count > 0 && !keep_final_state(change, &states))
        return false;
    /* A later stage may be under way already, if this one was only gone through again. */
    const Pb__LabelledStage *begun = ledger->record->begun;
    bool has_begun_later = begun && begun->stage > stage && !run_has_state(ledger, begun->stage);
    change->record.finished = !has_begun_later && backups.count == count_in(ledger, BACKUP_SERIES);
    change->record.finished_launch = change->record.launch;
    change->record.fingerprint = "";
    return true;
}

bool run_record_exit(struct change *change, uint64_t launch, int64_t now_ms)
{
    const struct ledger *ledger = change->ledger;
    const Pb__JobRecord *record = ledger->record;
    if (record->finished_launch != launch || record->clean_exit ||
        count_in(ledger, BACKUP_SERIES) > 0)
        return false;
    change_make_final(change);
    change->clean_exit = (Pb__CleanExit)MESSAGE(clean_exit, .at_ms = now_ms,
                                                .n_tags = record->run ? record->run->n_tags : 0,
                                                .tags = record->run ? record->run->tags : NULL);
    change->record.clean_exit = &change->clean_exit;
    change->record.begun = NULL;
    SCOPED(commit_list_clear) struct commit_list finals = ledger_series(ledger, FINAL_SERIES);
    /* No fallback is needed now, unless it has come to stand in for the final state. */
    for (size_t i = 1; i < finals.count && has_room(change); i++)
        if (finals.commits[i]->stage == finals.commits[i - 1]->stage &&
            finals.commits[i]->condition == PB__CONDITION__GOOD)
            change_discard(change, finals.commits[i - 1]);
    return true;
}

bool run_take_back_exit(struct change *change)
{
    if (!run_has_released_states(change->ledger) || !run_has_ended(change->ledger))
        return false;
    change_make_final(change);
    change->record.clean_exit = NULL;
    return true;
}

bool run_delete_released_states(struct change *change)
{
    if (!run_has_released_states(change->ledger))
        return false;
    change_clear_series(change, FINAL_SERIES);
    return true;
}

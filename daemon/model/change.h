/* A change to a job, put together from its ledger. It becomes one swap. */
#pragma once

#include "daemon/model/copies.h"
#include "daemon/model/goodput.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "proto/limits.h"

/* `record` starts as a shallow copy, for the caller to alter. */
struct change {
    const struct job *job;
    const struct ledger *ledger;
    Pb__JobRecord record;
    struct query *query;
    bool is_final;

    Pb__Series series, *all_series[LIMIT_SERIES]; /* what `record` may come to point to */
    Pb__Run run;
    Pb__CleanExit clean_exit;
    Pb__LabelledStage begun;
    struct change_to_history {
        Pb__PastLaunch started, changed, *launches[LIMIT_PAST_LAUNCHES];
        Pb__Ending guessed;
        Pb__Work work;
        Pb__Milestone saved;
        struct cost_room costs;
        char cause[LIMIT_CAUSE_BYTES + 1];
        Pb__PastCommit committed, *commits[LIMIT_PAST_COMMITS];
    } history;
};

void change_begin(struct change *change, const struct job *job, const struct ledger *ledger);
/* For a change that a user has asked for, which no later rebuild may undo. */
void change_make_final(struct change *change);
/* Whether one more checkpoint can be changed. */
bool change_has_room(const struct change *change);
struct query *change_finish(struct change *change);
/* Whether a rebuild would undo what a user has asked for, unless some index shows this change. */
bool change_needs_index(const struct change *change);

void change_put(struct change *change, const Pb__CommitRecord *commit);
/* With these copies besides its own. It sorts them. */
void change_put_with_copies(struct change *change, const Pb__CommitRecord *commit,
                            struct copies *more);
void change_set_condition(struct change *change, const Pb__CommitRecord *commit,
                          Pb__Condition condition, const char *reason);
void change_set_archival(struct change *change, const Pb__CommitRecord *commit,
                         Pb__Archival archival);
/* Takes it off the nodes. It goes altogether unless it is in the archive. */
void change_prune(struct change *change, const Pb__CommitRecord *commit);
void change_delete(struct change *change, const Pb__CommitRecord *commit);
/* To another series, in two edits. */
void change_move(struct change *change, const Pb__CommitRecord *commit, const char *series);
/* Deletes it, or moves it to PINNED_SERIES if it is pinned. */
void change_discard(struct change *change, const Pb__CommitRecord *commit);

/* The record's entry, for the caller to alter. A change can do this for one series. */
Pb__Series *change_series(struct change *change, const char *name);
/* As change_discard(), for all of a series. */
void change_clear_series(struct change *change, const char *series);
/* The backups and the final states of all stages. */
void change_delete_backup(struct change *change);
/* Its checkpoints and its policy. NULL removes all series. */
void change_remove_series(struct change *change, const char *series);

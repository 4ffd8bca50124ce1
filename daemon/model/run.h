/*
 * The life of a run, as rules about a ledger.
 *
 * A program trains in stages. Each stage has backups of its own, and when it finishes the last of
 * them move to FINAL_SERIES. A launch gives each stage its backups, or else its final state, until
 * the program has exited cleanly. The final states are then released: only a restart of that same
 * run still gets them, and any other launch starts over.
 */
#pragma once

#include "daemon/model/change.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

bool commit_is_resumable(const Pb__CommitRecord *commit);
/* What that stage may resume from, oldest first. */
struct commit_list run_states(const struct ledger *ledger, uint32_t stage);
bool run_has_state(const struct ledger *ledger, uint32_t stage);
/* The state in which its stage finished, and not the backup before that. */
bool run_is_final(const struct ledger *ledger, const Pb__CommitRecord *commit);
bool run_has_released_states(const struct ledger *ledger);
/* Whether the job has finished, and a new launch would start over. */
bool run_has_ended(const struct ledger *ledger);

/* The stage that has this label, for a program that has skipped some. By default `stage`. */
uint32_t run_find_stage(const struct ledger *ledger, uint32_t stage, uint64_t label);
/* So that the stage is found before it has a backup. */
void run_note_begun(struct change *change, uint32_t stage, uint64_t label);

/* Only the traits that both have are compared. */
bool run_check_identity(const Pb__CommitRecord *commit, Pb__Trait *const *traits, size_t count,
                        struct error *error);

/* Records whether this launch restarts the last one's run. */
void run_add_launch(struct change *change, const Pb__Join *chief);
/* Whether the launch has asked to, and its run has not done so yet. */
bool run_starts_fresh(const Pb__JobRecord *record, const Pb__Join *chief);

/* These may need several changes. Each returns true from the last. */

/* Deletes what that stage and the later ones have. */
bool run_start_fresh(struct change *change, uint32_t stage);
bool run_finish_stage(struct change *change, uint32_t stage);

/* Return false, and change nothing, if that launch has not finished the job, or if there are none.
 */
bool run_record_exit(struct change *change, uint64_t launch, int64_t now_ms);
/* Undoes that, if the final states are still there. */
bool run_take_back_exit(struct change *change);
bool run_delete_released_states(struct change *change);

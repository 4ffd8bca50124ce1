/* A job's last launches and commits. They are kept in its record, and only ever shown. */
#pragma once

#include "daemon/model/change.h"
#include "daemon/model/message.h"

/* `scheduler_job` may be NULL. */
void history_add_launch(struct change *change, const char *scheduler_job, int64_t now_ms);
void history_add_commit(struct change *change, const Pb__Checkpoint *checkpoint, int64_t now_ms);
/* For the caller to alter; one in a change. NULL if the record no longer has that launch. */
Pb__PastLaunch *history_change_launch(struct change *change, uint64_t launch);
/*
 * Of the last launch, for want of a word from its coordinator, which replaces this if it comes.
 * `last_seen_ms` is when that one went, or 0 if this node cannot tell.
 */
void history_guess_ending(struct change *change, bool out_of_reach, int64_t now_ms,
                          int64_t last_seen_ms);
/* Of one of the record's launches, whose ending is an estimate. */
void history_correct_ending(struct change *change, const Pb__PastLaunch *launch,
                            int64_t last_seen_ms);
void history_forget(struct change *change);

const Pb__PastLaunch *history_find_launch(const Pb__JobRecord *record, uint64_t launch);
/* Whether its launch is running, or has ended without its coordinator's recording that. */
bool history_lacks_ending(const Pb__JobRecord *record);
/* Whether it was rebuilt from an index of a time when its last launch was running. */
bool history_lost_ending(const Pb__JobRecord *record);
/* NULL unless the last launch took over from one that had not finished. */
char *history_restart_cause(const Pb__JobRecord *record);
/* When it first started after its last commit, so that a job which keeps crashing looks stale. */
int64_t history_first_try_ms(const Pb__JobRecord *record);
/* When it last started, committed or ended, as a Unix time. */
int64_t history_last_active_ms(const Pb__JobRecord *record);

typedef void history_visitor(void *context, Pb__EventRow *event);
/* In order, with the running attempt's failures among the commits. */
void history_visit(const Pb__JobRecord *record, Pb__EventRow *const *failures, size_t count,
                   history_visitor *visit, void *context);

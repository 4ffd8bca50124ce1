/* A job's last launches and commits. They are kept in its record, and only ever shown. */
#pragma once

#include "daemon/model/change.h"
#include "daemon/model/message.h"

void history_add_launch(struct change *change, int64_t now_ms);
void history_add_commit(struct change *change, const Pb__Checkpoint *checkpoint, int64_t now_ms);
/* Returns false, and changes nothing, if the record no longer has that launch. */
bool history_end_launch(struct change *change, uint64_t launch, Pb__Ending *ending);
/* For want of a word from its coordinator, which replaces this if it comes. */
void history_guess_ending(struct change *change, bool out_of_reach, int64_t now_ms);
void history_forget(struct change *change);

/* Whether its launch is running, or has ended without its coordinator's recording that. */
bool history_lacks_ending(const Pb__JobRecord *record);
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

/* A job's last launches and commits. They are kept in its record, and only ever shown. */
#pragma once

#include "daemon/core/change.h"

void history_add_launch(struct change *change, int64_t now_ms);
void history_add_commit(struct change *change, const Pb__Checkpoint *checkpoint, int64_t now_ms);
/* Returns false, and changes nothing, if the record no longer has that launch. */
bool history_end_launch(struct change *change, uint64_t launch, Pb__Ending *ending);
void history_forget(struct change *change);

/* NULL if it has none, or that has yet to be recorded. */
const Pb__Ending *history_last_ending(const Pb__JobRecord *record);
/* NULL unless the last launch took over from one that had not finished. */
char *history_restart_cause(const Pb__JobRecord *record);
/* When it last started, committed or ended, as a Unix time. */
int64_t history_last_active_ms(const Pb__JobRecord *record);

typedef void history_visitor(void *context, Pb__EventRow *event);
/* In order, with the running attempt's failures among the commits. */
void history_visit(const Pb__JobRecord *record, Pb__EventRow *const *failures, size_t count,
                   history_visitor *visit, void *context);

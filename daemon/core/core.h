/*
 * The core makes every decision and performs no I/O: an event and the time go in, and actions come
 * out. It is single-threaded, and deterministic given its events.
 *
 * After each core_step(), perform all of its actions in order, without calling core_step() again
 * from within one.
 */
#pragma once

#include "daemon/model/event.h"
#include "daemon/model/settings.h"
#include "daemon/model/stats.h"

struct core;

struct core *core_new(const struct core_settings *settings);
/* Only after ACTION_STOPPED. */
void core_free(struct core *core);

/* Returns the steady time at which EVENT_TICK is due. */
int64_t core_step(struct core *core, const struct event *event, struct moment now);
bool core_next_action(struct core *core, struct action *action);

/* Whether it coordinates any job. */
bool core_has_attempts(const struct core *core);
/* As of the last step, at no cost to the disk or the catalog. Free them with stats_clear(). */
struct stats core_stats(const struct core *core);
/* Adds those of each job, which cost more than all the rest. */
void core_list_jobs(const struct core *core, struct stats *stats);

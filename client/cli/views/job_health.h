/* What is right or wrong with a job, in words. All of these take the job's result. */
#pragma once

#include "client/cli/terminal/cell.h"

/* "one copy". */
struct cell job_health_safety(const json_t *job);
/* The same, and what that means. */
struct cell job_health_explain_safety(const json_t *job);
/* Whom its ranks wait for: "rank 2 and 3 more to save (45 s)". */
struct cell job_health_wait(const json_t *job);
/* "1 rank stalled, 2 ranks missing". */
struct cell job_health_ranks(const json_t *job);
/* The last two together. */
struct cell job_health_note(const json_t *job);
bool job_health_needs_attention(const json_t *job);
/* Empty unless it is in one. */
struct cell job_health_crash_loop(const json_t *job);

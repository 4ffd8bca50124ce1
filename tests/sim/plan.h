/* The shape of one run. It does not change once the run has begun. */
#pragma once

#include "daemon/core/core.h"

enum {
    /* Of a run with faults. Few nodes and ranks meet in more ways in a given time than many. */
    MOST_HOSTS = 5,
    MOST_RANKS = 6,
    MOST_JOBS = 2,

    USER_UID = 1000,
    PART_BYTES = 1000,
};

struct plan {
    size_t host_count, job_count;
    bool has_archive, has_domains;
    uint32_t volatile_hosts; /* a bit for each */
    int64_t failure_timeout_ms;
    int64_t job_timeout_ms;
    int64_t clock_error_ms; /* at most, either way */
    size_t entries_per_change;
    struct tuning tuning;

    /* The longest that these take, faults aside. */
    int64_t message_ms, task_ms, query_ms, step_ms;
    int64_t storm_ms; /* for how long there are faults */
};

extern struct plan plan;

void plan_draw(void);

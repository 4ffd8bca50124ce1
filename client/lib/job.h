/* A worker's state. All of it is guarded by job_enter() and job_exit(), unless it never changes. */
#pragma once

#include <limits.h>

#include "client/lib/api.h"
#include "client/lib/channel.h"

enum {
    /* A program that never reads its warnings keeps the first few. */
    JOB_WARNINGS = 8
};

struct mapped_slot {
    uint8_t *memory;
    uint64_t bytes;
};

struct epochd_job {
    int64_t rank, world_size;
    pid_t pid;

    pthread_mutex_t mutex;
    unsigned refs;           /* the worker's, and one for each open checkpoint */
    struct channel *channel; /* NULL once closed */
    struct heartbeat *heartbeat;
    pb_Join terms; /* for joining again */
    char work_prefix[PATH_MAX];

    int64_t saved_epoch;
    epochd_position resume_at;
    bool finished;
    uint64_t newest_id; /* commits may be heard of out of order */

    uint64_t last_ticket;
    unsigned unsettled;
    bool daemon_is_stopping;
    struct error unreported;
    char *warnings[JOB_WARNINGS];
    size_t warning_count;

    epochd_backup *open_backup;
    struct mapped_slot slots[LIMIT_SLOTS_PER_WORKER];
};

/* Fails for NULL, a forked child, a closed job, and a call from within another. */
bool job_enter(epochd_job *job, struct error *error);
/* Returns the status for `succeeded`, so that a public call can end with it. */
epochd_status job_exit(epochd_job *job, bool succeeded);
/* Not while entered. May free the job. */
void job_unref(epochd_job *job);

/* Waits until at most `most` saves are unsettled. How they ended is kept for job_report(). */
bool job_drain(epochd_job *job, unsigned most, struct error *error);
/* Keeps a failure until job_report(). */
void job_note_failure(epochd_job *job, const struct error *error);
/* Fails with the failures that were kept, if there are any, and forgets them. */
bool job_report(epochd_job *job, struct error *error);
/*
 * Sends the collective request in job->channel. Failures that were kept go into its fields
 * `has_failure` and `failure`, so that the call fails on all ranks or on none.
 */
bool job_call_collectively(epochd_job *job, bool *has_failure, pb_Error *failure,
                           pb_size_t expected, struct error *error);

/* NULL if nothing is saved. */
void job_resume_after(epochd_job *job, const pb_Position *saved);
void job_hear(void *owner, const pb_Reply *notice);

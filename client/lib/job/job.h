/* A worker's state. All of it is guarded by job_enter() and job_exit(), unless it never changes. */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "client/lib/connection/client.h"
#include "client/lib/environment/memory_limit.h"
#include "client/lib/job/identity.h"
#include "client/lib/tensors/safetensors_write.h"

struct mapped_slot {
    uint8_t *memory;
    uint64_t bytes;
    atomic_uint_fast64_t touched; /* how far threads have got with making its pages */
    pthread_t toucher;            /* which does that ahead of the first snapshot */
    bool has_toucher, is_pinned, has_limit;
    atomic_bool is_too_large; /* for the worker's memory limit */
    struct headroom headroom; /* its own, since its toucher reads it without the lock */
    int64_t claimed_ms;
};

/* A rank's side of the ballots that wire.proto describes. */
struct voter {
    uint64_t bound_to;   /* the first ballot whose decision is still awaited, or 0 */
    pb_SavePoint last;   /* its serial is 0 before the first */
    int64_t proposed_ms; /* 0 if a proposal may be sent at once */
    bool gave_up;        /* on waiting, until the next poll */
};

struct epochd_job {
    struct client client; /* its references are the worker's, checkpoints' and outputs' */
    int64_t rank, world_size;
    struct heartbeat *heartbeat;
    pb_Join join_request; /* for joining again */
    char work_prefix[PATH_MAX];
    bool finished;
    struct program_job *program;
    struct identity identity;
    epochd_position last_end; /* of the stage before */

    struct series *series[LIMIT_SERIES]; /* the first is the backup */
    size_t series_count;
    uint32_t keep;
    struct voter voter;
    atomic_uint_fast64_t positions_asked; /* which the heartbeat reads at any time */

    uint64_t last_ticket;
    unsigned unsettled;
    bool daemon_is_stopping;
    struct error unreported;

    epochd_backup *open_backup;
    struct overlap *overlap;
    struct cuda *cuda;
    struct header main_header, shard_header;
    struct mapped_slot slots[LIMIT_SLOTS_PER_WORKER];
    int64_t slots_tended_ms;
    bool warned_of_memory;
};

/* As client_enter() and client_exit(). */
bool job_enter(epochd_job *job, struct error *error);
epochd_status job_exit(epochd_job *job, bool succeeded);

/* Waits until at most `most` saves are unsettled. How they ended is kept for job_report(). */
bool job_drain(epochd_job *job, unsigned most, struct error *error);
/* The same for all, and for one that is still being copied. */
bool job_settle(epochd_job *job, struct error *error);
/* Keeps a failure until job_report(). */
void job_note_failure(epochd_job *job, const struct error *error);
/* Fails with the failures that were kept, if there are any, and forgets them. */
bool job_report(epochd_job *job, struct error *error);
/*
 * Sends the collective request in job->client.channel. Failures that were kept go into its fields
 * `has_failure` and `failure`, so that the call fails on all ranks or on none.
 */
bool job_call_collectively(epochd_job *job, bool *has_failure, pb_Error *failure,
                           pb_size_t expected, struct error *error);

void job_hear(void *owner, const pb_Reply *notice);

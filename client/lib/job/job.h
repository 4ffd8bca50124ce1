/*
 * A worker's state. The program's threads, the heartbeat's and that of an overlapped copy share it.
 * All of it is guarded by job_lock(), unless it is atomic or never changes after the join.
 *
 * A save ends in the background, so its failure is deferred: the job keeps it until the next call
 * that can return it.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "client/lib/connection/client.h"
#include "client/lib/environment/memory_limit.h"
#include "client/lib/job/identity.h"
#include "client/lib/job/series.h"
#include "client/lib/tensors/cuda.h"
#include "client/lib/tensors/safetensors_write.h"

/* Shared memory from the daemon, which snapshots are copied into. */
struct mapped_slot {
    uint8_t *memory; /* NULL if it is not mapped */
    uint64_t bytes;
    atomic_uint_fast64_t touched; /* how far threads have got with allocating its pages */
    pthread_t toucher;            /* which does that ahead of the first snapshot */
    bool has_toucher, is_pinned, has_limit;
    atomic_bool is_too_large; /* for the worker's memory limit */
    struct headroom headroom; /* its own, since its toucher reads it without the lock */
    int64_t claimed_ms;
};

/* Where this rank is in the agreement on a save point. */
struct voter {
    uint64_t bound_to;   /* the first poll whose decision is still awaited, or 0 */
    pb_SavePoint last;   /* its serial is 0 before the first */
    int64_t proposed_ms; /* 0 if a proposal may be sent at once */
    bool gave_up;        /* on waiting, until the next poll */
};

struct epochd_job {
    struct client client; /* its references are the worker's, checkpoints' and outputs' */
    int64_t rank, world_size;
    pb_Join join_request;       /* kept up to date, for joining a restarted daemon */
    char work_prefix[PATH_MAX]; /* of the directories that this worker may make in the store */
    bool daemon_is_stopping;
    struct heartbeat *heartbeat; /* opaque here */

    /* The run. */
    struct program_job *program;
    struct identity identity;
    epochd_position last_end; /* of the stage before */
    bool finished;

    /* When to save. */
    struct series_list series;
    uint32_t keep; /* the join's option */
    struct voter voter;
    atomic_uint_fast64_t positions_asked; /* in all series; each heartbeat reports it */

    /* Saves. */
    uint64_t last_ticket; /* tickets number this worker's saves */
    unsigned unsettled;   /* handed over, and with no result yet */
    struct error unreported;
    epochd_backup *open_backup; /* begun and not ended, or NULL */
    struct overlap *overlap;    /* being copied in the background, or NULL; opaque here */

    /* Snapshots. */
    struct cuda *cuda; /* NULL until one comes from a GPU */
    struct header main_header, shard_header;
    struct mapped_slot slots[LIMIT_SLOTS_PER_WORKER];
    int64_t slots_tended_ms;
    bool warned_of_memory;
};

/* As client_enter() and client_exit(). The calls that follow need the job locked. */
bool job_enter(epochd_job *job, struct error *error);
epochd_status job_exit(epochd_job *job, bool succeeded);

/* Keeps a failure until job_report(). Several are joined into one. */
void job_note_failure(epochd_job *job, const struct error *error);
/* Fails with the deferred failure, if there is one, and forgets it. */
bool job_report(epochd_job *job, struct error *error);

/*
 * Blocks until at most `most` saves are in flight, and defers their failures. It fails only for an
 * interruption or a time-out.
 */
bool job_drain(epochd_job *job, unsigned most, struct error *error);
/*
 * Sends the collective request in job->client.channel, and blocks for its reply. A deferred failure
 * goes into its fields `has_failure` and `failure`, so that the call fails on all ranks or on none.
 */
bool job_call_collectively(epochd_job *job, bool *has_failure, pb_Error *failure,
                           pb_size_t expected, struct error *error);

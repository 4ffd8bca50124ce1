/*
 * A worker's state. The program's threads, the heartbeat's and that of an overlapped copy share it.
 * All of it is guarded by job_lock(), unless it is atomic or never changes after the join.
 *
 * A save ends in the background, so its failure is deferred: the job keeps it until the next call
 * that can return it.
 *
 * The job owns what it points to, except its run record, and calls/join.c frees that on leaving.
 * The struct itself lasts until its client's last reference goes.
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
    atomic_uint_fast64_t populated_bytes; /* how far threads have got with allocating its pages */
    pthread_t populator;                  /* which does that ahead of the first snapshot */
    bool has_populator, has_limit, was_used;
    atomic_bool is_too_large; /* for the worker's memory limit */
    struct memory_room limit; /* its own, since its populator reads it without the lock */
    int64_t acquired_ms;
    int64_t populator_wait_ns;  /* how long its last save waited for the populator */
    uint64_t ticket, commit_id; /* of the save that it holds, or 0 */
    uint64_t main_bytes;        /* of the chief's file at its start, once that is whole; or 0 */

    /* For copies from a GPU. The populator pins it, and has these until it is joined. */
    bool wants_pin;
    int64_t device;
    struct cuda *pinner; /* NULL unless it is pinned */
    struct error pin_failure;
};

/* One that is handed over, and has no result yet. */
struct save_in_flight {
    uint64_t ticket;
    struct series *series;
    struct mapped_slot *slot; /* or NULL */
    bool is_staged;           /* and not waited for */
};

/* Where this rank is in the agreement on a save point. */
struct save_agreement {
    uint64_t promised_poll; /* the first poll whose decision is still awaited, or 0 */
    pb_SavePoint last;      /* its serial is 0 before the first */
    int64_t proposed_ms;    /* 0 if a proposal may be sent at once */
    bool gave_up;           /* on waiting, until the next poll */
};

struct epochd_job {
    struct client client; /* its references are the worker's, checkpoints' and outputs' */
    int64_t rank, world_size;
    pb_Join join_request;       /* kept up to date, for joining a restarted daemon */
    char work_prefix[PATH_MAX]; /* of the directories that this worker may make in the store */
    bool daemon_is_stopping;
    bool is_awaited;             /* by other ranks, so it goes on although the daemon is stopping */
    struct heartbeat *heartbeat; /* opaque here */

    /* The run. */
    struct run_record *run_record; /* the process's */
    struct identity identity;
    epochd_position last_end; /* of the stage before */
    bool finished;

    /* Under `epochctl run`. */
    atomic_bool is_supervised, has_reached_supervisor;
    char supervisor[LIMIT_NAME_BYTES]; /* its socket */
    bool has_unasked_sigterm;          /* it is caught, although the program has not asked */
    atomic_uint_fast64_t call_edges; /* the starts and the ends of calls, after the join's start */

    /* When to save. */
    struct series_list series;
    struct save_agreement agreement;
    atomic_uint_fast64_t total_checks; /* in all series; each heartbeat reports it */
    atomic_uint_fast64_t steps;        /* finished, as far as those show; likewise */

    /* Saves. */
    int64_t stall_ns;     /* by all that have returned */
    uint64_t last_ticket; /* tickets number this worker's saves */
    struct save_in_flight in_flight[LIMIT_SAVES_IN_FLIGHT];
    unsigned in_flight_count;
    uint32_t keep; /* the join's option */
    atomic_uint_fast64_t
        awaited_ticket; /* the last that a wait was for; each heartbeat reports it */
    struct error deferred_failure;
    bool is_saving;             /* from the beginning of a save to its hand-over */
    epochd_backup *open_backup; /* begun and not ended, or NULL */
    struct overlap *overlap;    /* being copied in the background, or NULL; opaque here */

    /* Snapshots. */
    struct cuda *cuda; /* NULL until one comes from a GPU */
    struct safetensors_header main_header, shard_header;
    struct mapped_slot slots[LIMIT_SLOTS_PER_WORKER];
    struct mapped_slot *last_slot; /* that of the last save, or NULL */
    uint32_t held_slots;           /* the bit of the one that the program is reading, or 0 */
    int64_t slots_checked_ms;
    int64_t stage_again_ms; /* after there was no memory for that */
    bool has_ample_memory, warned_of_memory, warned_of_staging, warned_of_pin;
};

/* As client_lock() and client_unlock(). The calls that follow need the job locked. */
bool job_lock(epochd_job *job, struct error *error);
epochd_status job_unlock(epochd_job *job, bool succeeded);

/* Keeps a failure until job_report_failure(). Several are joined into one. */
void job_defer_failure(epochd_job *job, const struct error *error);
/* Fails with the deferred failure, if there is one, and forgets it. */
bool job_report_failure(epochd_job *job, struct error *error);

/* Sends what every heartbeat says, with what `more` has besides. Needs no lock. */
void job_send_heartbeat(epochd_job *job, pb_Heartbeat more);
/*
 * Sends the collective request in job->client.channel, and blocks for its reply. A deferred failure
 * goes into its fields `has_failure` and `failure`, so that the call fails on all ranks or on none.
 */
bool job_call_collectively(epochd_job *job, bool *has_failure, pb_Error *failure,
                           pb_size_t expected, struct error *error);

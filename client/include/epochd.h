/*
 * libepochd: checkpoints for multi-worker training that survive failures.
 *
 * A call that can fail returns an epochd_status, and epochd_last_error() then says why. A call that
 * is marked "collective" must be made by all ranks, in the same order. Every wait ends with
 * EPOCHD_TIMEOUT after the job's timeout without progress.
 *
 * A save is finished in the background. If that fails, the next call that saves, waits, restores,
 * deletes or closes returns the failure. A save does its own work first all the same.
 *
 * A restart of any daemon fails at most the saves that are under way.
 *
 * Calls on one job may come from any thread, and take turns. In a forked child they fail with
 * EPOCHD_INVALID, and closing does nothing. The library never exits or prints. It touches a
 * signal's disposition only when asked to, except that under `epochctl run` a join catches SIGTERM
 * if the program does not. It runs one thread for each job, with all signals blocked, for its
 * heartbeat. If it finds no daemon, it may spawn the user's own. After epochd_finish(), it tells
 * the daemon if the process exits with status 0.
 *
 * Wherever a series is named, NULL stands for "backup".
 */
#ifndef EPOCHD_H
#define EPOCHD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum epochd_status {
    EPOCHD_OK = 0,
    EPOCHD_UNAVAILABLE = 1, /* the daemon, a disk or a checkpoint is out of reach for now */
    EPOCHD_TIMEOUT = 2,
    EPOCHD_PEER_LOST = 3, /* another rank died, left, gave up a save, or is out of reach */
    EPOCHD_FENCED = 4,    /* a newer launch has taken the job over; exit */
    EPOCHD_BUSY = 5,      /* another launch of the job is alive */
    EPOCHD_MISMATCH = 6,  /* ranks, fingerprints or tensors disagree */
    EPOCHD_LOST = 7,      /* the job was saved, but nothing usable is left */
    EPOCHD_NO_SPACE = 8,
    EPOCHD_DENIED = 9,
    EPOCHD_INVALID = 10,
    EPOCHD_INTERRUPTED = 11 /* see epochd_join_options.interrupted */
} epochd_status;

/* Of this thread's last call that failed. Valid until its next. */
const char *epochd_last_error(void);
const char *epochd_status_name(epochd_status status);
const char *epochd_version(void);

/* A rank or a world size that is left to the launcher, or the lack of a step. */
#define EPOCHD_UNSET INT64_MIN
/* The epoch at which to save the state before training. It reads back as -1. */
#define EPOCHD_INITIAL (INT64_MIN + 1)

typedef struct epochd_position {
    int64_t epoch;
    int64_t step;
} epochd_position;

/* Jobs ---------------------------------------------------------------------------------------- */

typedef struct epochd_job epochd_job;

#define EPOCHD_KEEP_ALL 0

typedef enum epochd_resume {
    EPOCHD_RESUME_SAME = 1, /* a backup with another identity is refused */
    EPOCHD_RESUME_ANY = 2
} epochd_resume;

/* Start from EPOCHD_JOIN_OPTIONS_INIT. Later releases add fields at the end. */
typedef struct epochd_join_options {
    size_t size;
    int64_t rank;
    int64_t world_size;
    int64_t keep;            /* how many backups; the chief's counts */
    int64_t copies;          /* on distinct nodes; 0 for two, or one while no second node is up */
    int64_t fresh;           /* nonzero deletes the backup, at the first launch of a run */
    double timeout;          /* in seconds without progress */
    const char *fingerprint; /* of model and configuration; a backup with another is refused */
    const char *launch_id;   /* only ranks that give the same one join each other */
    const char *address;     /* NULL for EPOCHD_ADDRESS, or else the default socket */
    /*
     * Called about ten times a second during a wait, and must not call this library. If it returns
     * nonzero, the call ends with EPOCHD_INTERRUPTED. Unless that call was epochd_wait(), the
     * worker has then left the job.
     */
    int (*interrupted)(void *context);
    void *context;
    int64_t resume; /* an epochd_resume; 0 for that of EPOCHD_RESUME, or else the same */
} epochd_join_options;

#define EPOCHD_JOIN_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(epochd_join_options), EPOCHD_UNSET, EPOCHD_UNSET, 2, 0, 0, 600, NULL, NULL, NULL,   \
            NULL, NULL, 0                                                                          \
    }

/* Collective: waits for all ranks. `options` may be NULL, and is not kept. */
epochd_status epochd_join(const char *name, const epochd_join_options *options, epochd_job **job);

/* Waits until all that this worker has handed over, or staged, is committed or has failed. */
epochd_status epochd_wait(epochd_job *job);

/* Collective. Deletes all backups and final states, which finishes the job. May be repeated. */
epochd_status epochd_delete_backup(epochd_job *job);

/* As epochd_wait(), and then leaves the job and frees it, whatever the result. Accepts NULL. */
epochd_status epochd_close(epochd_job *job);

/*
 * Before the job is closed or abandoned: says what went wrong in the program. The launch then
 * counts as failed, with that cause, in `epochctl show` and `report`. An empty text says that its
 * user has interrupted it, which is no node's fault.
 */
void epochd_report_error(epochd_job *job, const char *text);

/* Frees the job without waiting, as if the worker had died. What it handed over still counts. */
void epochd_abandon(epochd_job *job);

int64_t epochd_rank(const epochd_job *job);
int64_t epochd_world_size(const epochd_job *job);
int epochd_is_chief(const epochd_job *job);
/* That of the restored checkpoint, and then of each commit reported; -1 if nothing is saved. */
int64_t epochd_saved_epoch(epochd_job *job);
/* Where to go on after the restored checkpoint; the same on all ranks. Always has a step. */
epochd_position epochd_resume_at(epochd_job *job);
/* Whether the job's last act was epochd_finish() or epochd_delete_backup(). */
int epochd_finished(epochd_job *job);

/*
 * The oldest unread warning, or NULL. Valid until this thread calls this again. Show these to the
 * user: what a launch resumes from, and a restore that had to fall back, are reported here.
 */
const char *epochd_next_warning(epochd_job *job);

/* The life of a run ---------------------------------------------------------------------------- */

/*
 * Collective. Ends a stage of training: its last backup becomes its final state, which a relaunch
 * restores until all ranks have exited with status 0. What follows is the next stage, also if this
 * process joins the job again.
 */
epochd_status epochd_finish(epochd_job *job);
/* How many stages this program has finished. The same on all ranks. */
int64_t epochd_stage(epochd_job *job);
/*
 * Says what tells this stage from the others, such as where it writes. If this stage was saved with
 * another label, and a later one with this, the next restore skips to that one.
 */
epochd_status epochd_label_stage(epochd_job *job, const char *label);

/*
 * Adds a trait to the identity of this stage, such as its seed, or replaces it. The chief's are
 * recorded with each backup. Restoring one that has another value gives EPOCHD_MISMATCH.
 */
epochd_status epochd_identify(epochd_job *job, const char *name, const char *value);
/* Collective. Makes that comparison, for traits that were not known at the restore. */
epochd_status epochd_check_identity(epochd_job *job);

/* For a process that ends through _exit(): does what exit() would have had this library do. */
void epochd_exiting(int status);

/* What a process knows of a job's run. It is opaque, and may be copied to another process. */
typedef struct epochd_run_state {
    uint64_t words[8];
} epochd_run_state;

/*
 * For a program that trains in child processes, and goes on in their parent. Detaching takes the
 * count of stages, and this process's exit then ends no run. Attaching gives it to another process,
 * whose exit stands for that of all ranks. `address` is as in epochd_join_options.
 */
epochd_status epochd_run_detach(const char *name, const char *address, epochd_run_state *state);
epochd_status epochd_run_attach(const char *name, const char *address,
                                const epochd_run_state *state);

/* Series -------------------------------------------------------------------------------------- */

typedef enum epochd_mode {
    EPOCHD_MIN = 1,
    EPOCHD_MAX = 2
} epochd_mode;

/* Start from EPOCHD_POLICY_INIT. A rule that is 0 is off. Later releases add fields at the end. */
typedef struct epochd_policy {
    size_t size;

    /* A checkpoint stays if any of these wants it. The newest always stays. */
    int64_t keep; /* the last N. Default: all, or 1 beside another rule; for backups the join's */
    int64_t keep_best;
    const char *metric; /* with `mode`, says which are the best */
    int64_t mode;       /* an epochd_mode */
    int64_t keep_every_epochs;
    int64_t keep_every_steps;
    double keep_every_hours;

    /* epochd_should_save() says yes if any of these does. With none, it does after each epoch. */
    int64_t every_epochs;
    int64_t every_steps;
    double every_seconds;
    double overhead; /* the share of the time that saves may block the chief for, such as 0.01 */

    /* A checkpoint from which this many launches in a row saved nothing is rejected. */
    int64_t set_aside_after;

    /*
     * Snapshots are staged: each stays in the daemon's memory until the next replaces it. One is
     * committed this often, and at once when a rank dies, waits, or is asked to save or to stop.
     */
    double flush_seconds;
} epochd_policy;

#define EPOCHD_POLICY_INIT                                                                         \
    {                                                                                              \
        sizeof(epochd_policy), EPOCHD_UNSET, 0, NULL, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0                 \
    }

/*
 * Gives a series its policy, which all ranks must give alike. From the series' next commit on, that
 * is remembered across launches. With NULL the series keeps the one it has, or else keeps all.
 */
epochd_status epochd_series(epochd_job *job, const char *series, const epochd_policy *policy);
/* As epochd_saved_epoch() and epochd_resume_at(), which are those of "backup". */
int64_t epochd_series_saved_epoch(epochd_job *job, const char *series);
epochd_position epochd_series_resume_at(epochd_job *job, const char *series);
/* That of the series' last commit that was reported to this worker since it joined, or 0. */
uint64_t epochd_series_saved_id(epochd_job *job, const char *series);

/* Saving -------------------------------------------------------------------------------------- */

typedef struct epochd_metric {
    const char *name;
    double value;
} epochd_metric;

/* The GPU that tensors are on, and the CUstream that last wrote them. */
typedef struct epochd_cuda_stream {
    int64_t device;
    void *stream;
} epochd_cuda_stream;

/* Start from EPOCHD_SAVE_OPTIONS_INIT. Later releases add fields at the end. */
typedef struct epochd_save_options {
    size_t size;
    int64_t step;
    int64_t alone; /* nonzero: only the chief makes this call, and no other rank is awaited */
    const epochd_metric *metrics; /* the chief's count */
    size_t metric_count;
    const char *series;
    const void *state; /* any bytes of this rank's, for epochd_checkpoint_state(), or NULL */
    size_t state_bytes;
    /* The rest is for snapshots. */
    int64_t overlap; /* nonzero: return before the copy; see epochd_fence() */
    /* If any tensor is on a GPU, or in host memory that a stream writes; or else NULL. */
    const epochd_cuda_stream *cuda;
    /* With overlap, that many of the first tensors, and of the shard's, need no fence. */
    size_t unfenced_count, unfenced_shard_count;
    /* How long the program took to get this save ready, which a policy's `overhead` counts. */
    double preparation_seconds;
} epochd_save_options;

#define EPOCHD_SAVE_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(epochd_save_options), EPOCHD_UNSET, 0, NULL, 0, NULL, NULL, 0, 0, NULL, 0, 0, 0     \
    }

typedef struct epochd_backup epochd_backup;

/*
 * Collective. Gives directories to write in; follow it with epochd_backup_end() or _abort(), which
 * free the backup. One can be open at a time. It fails for a bad position, or with nowhere at all
 * to write; other failures wait for the end, so that all ranks run their save code together.
 */
epochd_status epochd_backup_begin(epochd_job *job, int64_t epoch,
                                  const epochd_save_options *options, epochd_backup **backup);
/* Kept on the chief, and deleted on every other rank. */
const char *epochd_backup_path(const epochd_backup *backup);
/* Kept on every rank. */
epochd_status epochd_backup_shard(epochd_backup *backup, const char **path);
/* Hands the files over, without waiting for the disk. */
epochd_status epochd_backup_end(epochd_backup *backup);
/*
 * Gives this checkpoint up, for all ranks. `errnum` is the errno that was the cause, or 0. Returns
 * EPOCHD_NO_SPACE if the disk is full, EPOCHD_UNAVAILABLE if the daemon has restarted under the
 * save, or else EPOCHD_PEER_LOST, as the other ranks will get.
 */
epochd_status epochd_backup_abort(epochd_backup *backup, int errnum, const char *reason);

/* As in the safetensors format. */
typedef enum epochd_dtype {
    EPOCHD_BOOL = 1,
    EPOCHD_U8 = 2,
    EPOCHD_I8 = 3,
    EPOCHD_U16 = 4,
    EPOCHD_I16 = 5,
    EPOCHD_U32 = 6,
    EPOCHD_I32 = 7,
    EPOCHD_U64 = 8,
    EPOCHD_I64 = 9,
    EPOCHD_F16 = 10,
    EPOCHD_BF16 = 11,
    EPOCHD_F32 = 12,
    EPOCHD_F64 = 13,
    EPOCHD_F8_E4M3 = 14,
    EPOCHD_F8_E5M2 = 15,
    EPOCHD_C64 = 16
} epochd_dtype;

/* Contiguous, row-major and little-endian. */
typedef struct epochd_tensor {
    const char *name;
    epochd_dtype dtype;
    size_t ndim;
    const uint64_t *shape;
    void *data;
} epochd_tensor;

/*
 * Collective; the fast path. Copies `tensors` (on the chief only) and `shard` (on every rank) into
 * shared memory and returns. Each becomes a file named state.safetensors. A backup that the disk
 * has not reached yet may be replaced by a newer one, unless its policy keeps more than the last N.
 */
epochd_status epochd_snapshot(epochd_job *job, int64_t epoch, const epochd_tensor *tensors,
                              size_t tensor_count, const epochd_tensor *shard, size_t shard_count,
                              const epochd_save_options *options);

/*
 * After a snapshot with `overlap`, its tensors' data must stay as it is until this returns, or the
 * save may fail. Nothing else that the snapshot was given is read after its own call. Every call
 * that saves, waits, restores, deletes or closes makes this call first.
 */
epochd_status epochd_fence(epochd_job *job);
/*
 * Gets the memory for a snapshot of that size ready in the background, so that the first is quick.
 * With a series that is staged, that is memory for two. Fails with EPOCHD_NO_SPACE if such a
 * snapshot would not fit on this node's disk.
 */
epochd_status epochd_reserve(epochd_job *job, uint64_t bytes);
/* The same for snapshots from that GPU: it also pins the memory, and warns later if it cannot. */
epochd_status epochd_reserve_pinned(epochd_job *job, uint64_t bytes, int64_t device);

/* When to save -------------------------------------------------------------------------------- */

/*
 * Whether to save at this position, which has just been finished; `step` may be EPOCHD_UNSET. All
 * ranks must ask at the same positions, and then get the same answer. With `last` nonzero it is
 * yes, but it is always no for the position that the series last saved or restored.
 *
 * It waits only while the ranks agree on a save that is timed or was asked for. It fails only for a
 * bad argument or an interruption: if they cannot agree, that is a warning.
 */
epochd_status epochd_should_save(epochd_job *job, const char *series, int64_t epoch, int64_t step,
                                 int last, int *answer);
/* Nonzero once epochd_should_save() has called for the save before a stop. */
int epochd_should_stop(epochd_job *job);

/* Any one rank may ask that all save to the series, at a position that none has passed. */
epochd_status epochd_request_save(epochd_job *job, const char *series);
/* And that they then stop. */
epochd_status epochd_request_stop(epochd_job *job, const char *series);
/*
 * Has the signal do the same, in place of its handler, until the job is closed. A forked child
 * ignores it, unless it comes from its parent or the worker, or the worker is gone.
 */
epochd_status epochd_stop_on_signal(epochd_job *job, const char *series, int signal_number);
/*
 * For a child of the worker that was not forked after that call, or has since installed a handler:
 * has it ignore the signal in the same way.
 */
epochd_status epochd_leave_signal_to(int64_t worker_pid, int signal_number);

/* Outputs ------------------------------------------------------------------------------------- */

/* Start from EPOCHD_OUTPUT_OPTIONS_INIT. Later releases add fields at the end. */
typedef struct epochd_output_options {
    size_t size;
    int64_t epoch; /* from 0; {epoch} is one more, as in Keras */
    int64_t step;
    const epochd_metric *metrics;
    size_t metric_count;
    const epochd_metric *integers; /* more keys, which are formatted as whole numbers */
    size_t integer_count;
} epochd_output_options;

#define EPOCHD_OUTPUT_OPTIONS_INIT                                                                 \
    {                                                                                              \
        sizeof(epochd_output_options), EPOCHD_UNSET, EPOCHD_UNSET, NULL, 0, NULL, 0                \
    }

typedef struct epochd_output epochd_output;

/*
 * For a file or a directory at the program's own path, given as a template with Python's format
 * rules, such as "out/w.{epoch:02d}-{val_loss:.2f}.h5". Follow it with epochd_output_end() or
 * _abort(), which free the output.
 */
epochd_status epochd_output_begin(epochd_job *job, const char *path_template,
                                  const epochd_output_options *options, epochd_output **output);
/* Where to write. It has the target's name, and exists already only if the template ends in /. */
const char *epochd_output_path(const epochd_output *output);
const char *epochd_output_target(const epochd_output *output);
/* The chief's is synced, and replaces the target atomically. Every other rank's is deleted. */
epochd_status epochd_output_end(epochd_output *output);
/* Accepts NULL. */
void epochd_output_abort(epochd_output *output);

/* Restoring ----------------------------------------------------------------------------------- */

typedef struct epochd_checkpoint epochd_checkpoint;

/* Start from EPOCHD_RESTORE_OPTIONS_INIT. Later releases add fields at the end. */
typedef struct epochd_restore_options {
    size_t size;
    const int64_t *shards; /* the ranks whose shards this worker needs; NULL for its own */
    size_t shard_count;
    const char *series;
    /* At most one of these three, and the same on all ranks. With none, the newest. */
    int64_t best;
    uint64_t id;
    const epochd_position *position; /* with no step, the newest of that epoch */
} epochd_restore_options;

#define EPOCHD_RESTORE_OPTIONS_INIT                                                                \
    {                                                                                              \
        sizeof(epochd_restore_options), NULL, 0, NULL, 0, 0, NULL                                  \
    }

/*
 * Collective. Gives all ranks the newest checkpoint that passes its checksums, or NULL if nothing
 * is saved. For "backup", those are this stage's backups, and then its final state. Its files are
 * read-only, and stay until it is closed, this worker saves to its series or deletes that, or the
 * job is closed. The handle must be closed, before or after the job is.
 */
epochd_status epochd_restore(epochd_job *job, const epochd_restore_options *options,
                             epochd_checkpoint **checkpoint);
/* Accepts NULL. */
void epochd_checkpoint_close(epochd_checkpoint *checkpoint);

/* What these return is valid until the checkpoint is closed. */
uint64_t epochd_checkpoint_id(const epochd_checkpoint *checkpoint);
epochd_position epochd_checkpoint_position(const epochd_checkpoint *checkpoint);
const char *epochd_checkpoint_series(const epochd_checkpoint *checkpoint);
int64_t epochd_checkpoint_world_size(const epochd_checkpoint *checkpoint);
const epochd_metric *epochd_checkpoint_metrics(const epochd_checkpoint *checkpoint, size_t *count);
/* Whether a worker has restored the state in which this stage finished. */
int epochd_checkpoint_is_final(const epochd_checkpoint *checkpoint);
/*
 * The directory of the chief's files. If a snapshot was restored from memory, the first call reads
 * its file to verify it, which the calls for tensors have no need of.
 */
epochd_status epochd_checkpoint_files(epochd_checkpoint *checkpoint, const char **path);
/* The same. If that fails, it gives a path at which there is nothing, and a warning says why. */
const char *epochd_checkpoint_path(const epochd_checkpoint *checkpoint);
/* The same without verifying, for a look at the names in it. */
const char *epochd_checkpoint_location(const epochd_checkpoint *checkpoint);
/* The directory of a rank's shard, or with EPOCHD_UNSET this worker's. Verifies it first. */
epochd_status epochd_checkpoint_shard(epochd_checkpoint *checkpoint, int64_t rank,
                                      const char **path);
/* What that rank gave as epochd_save_options.state, or NULL. */
epochd_status epochd_checkpoint_state(epochd_checkpoint *checkpoint, int64_t rank,
                                      const void **state, size_t *bytes);

/* Rejects the checkpoint for good. Any rank may; all must then restore again. */
epochd_status epochd_checkpoint_reject(epochd_checkpoint *checkpoint, const char *reason);

/*
 * Fills `tensors` from the chief's part of a snapshot and `shard` from this worker's, by name.
 * If any is missing or has another type or shape, nothing is written: EPOCHD_MISMATCH.
 */
epochd_status epochd_checkpoint_read_into(epochd_checkpoint *checkpoint,
                                          const epochd_tensor *tensors, size_t tensor_count,
                                          const epochd_tensor *shard, size_t shard_count);
/* The same from whichever shards have them. One that is in several gives EPOCHD_MISMATCH. */
epochd_status epochd_checkpoint_gather(epochd_checkpoint *checkpoint, const epochd_tensor *tensors,
                                       size_t count);
/* XXH3-64 of the name, modulo the world size: assigns tensors to ranks. -1 for bad arguments. */
int64_t epochd_owner_of(const char *name, int64_t world_size);

/* The tensors of one part, for a reader that does not know them beforehand. */
typedef struct epochd_tensors epochd_tensors;

epochd_status epochd_checkpoint_tensors(epochd_checkpoint *checkpoint, epochd_tensors **tensors);
epochd_status epochd_checkpoint_shard_tensors(epochd_checkpoint *checkpoint, int64_t rank,
                                              epochd_tensors **tensors);
/*
 * On the chief, straight after a snapshot: its `tensors` where they lie in shared memory, so that
 * another thread can write them in another format. NULL if it went to files, or failed. They stay
 * as they are until epochd_release(), and readable until they are closed. While they are held, no
 * save is due for a policy's `overhead`. A second hold releases the first.
 */
epochd_status epochd_hold(epochd_job *job, epochd_tensors **tensors);
epochd_status epochd_release(epochd_job *job);
/* Their `data` is NULL, unless they are from epochd_hold(). Valid until epochd_tensors_close(). */
const epochd_tensor *epochd_tensors_list(const epochd_tensors *tensors, size_t *count);
/* As epochd_checkpoint_read_into(). */
epochd_status epochd_tensors_read_into(const epochd_tensors *tensors, const epochd_tensor *into,
                                       size_t count);
/* Accepts NULL. */
void epochd_tensors_close(epochd_tensors *tensors);

/* Readers ------------------------------------------------------------------------------------- */

/* Start from EPOCHD_READ_OPTIONS_INIT. Later releases add fields at the end. */
typedef struct epochd_read_options {
    size_t size;
    const char *series;
    int64_t best;   /* epochd_latest(): nonzero for the best, by the series' policy */
    double timeout; /* epochd_watch(): in seconds */
    /* As in epochd_join_options. The callback must outlive the checkpoint. */
    const char *address;
    int (*interrupted)(void *context);
    void *context;
} epochd_read_options;

#define EPOCHD_NO_TIMEOUT (-1.0)
#define EPOCHD_READ_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(epochd_read_options), NULL, 0, EPOCHD_NO_TIMEOUT, NULL, NULL, NULL                  \
    }

/*
 * For evaluators and others that do not join, on any node. Gives a verified checkpoint, or NULL if
 * there is none. Its files stay until it is closed, this process ends, or a daemon restarts.
 */
epochd_status epochd_latest(const char *name, const epochd_read_options *options,
                            epochd_checkpoint **checkpoint);
/*
 * The same for the first commit after the one with the id `after`, or with 0 the oldest that is
 * kept. Waits for it, or gives EPOCHD_TIMEOUT. Gives NULL once the job has finished.
 */
epochd_status epochd_watch(const char *name, uint64_t after, const epochd_read_options *options,
                           epochd_checkpoint **checkpoint);
/* Whether a commit between `after` and this one was pruned, deleted or rejected. */
int epochd_checkpoint_follows_gap(const epochd_checkpoint *checkpoint);
/* Whether the series has a checkpoint. Fetches nothing. */
epochd_status epochd_exists(const char *name, const epochd_read_options *options, int *exists);
/* Of this thread's last read, or NULL: what it found unusable. Valid until its next. */
const char *epochd_read_warning(void);

#ifdef __cplusplus
}
#endif

#endif

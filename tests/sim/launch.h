/* One launch of a job: the program that all its ranks run, and what has become of it. */
#pragma once

#include "tests/sim/plan.h"

#define BEST_SERIES "best"

enum {
    /* A worker has a bit for each. */
    MOST_STEPS = 12,
    MOST_RESTORES = 2,
};

struct step {
    const char *series;
    bool saves, alone, snapshot;
    double loss;

    struct saved *saved; /* once it is committed */
    bool disowned;       /* a worker was told that it is not, and never will be */
};

struct launch {
    size_t serial; /* within its job */
    struct job_model *job_model;
    int64_t began_ms;
    uint32_t world_size;
    uint32_t shard_every; /* rank R has a shard if this divides R; none has if it is 0 */
    uint32_t copies;      /* as given to join */
    uint32_t least_copies;
    Pb__Policy backup_policy, best_policy;
    bool fresh, skips_restore, names_shards, rejects, votes, deletes;
    bool finishes, exits_cleanly;
    bool has_short_grace; /* each rank is killed once it has handed over for the last time */
    bool stubborn;        /* goes on after an error */
    struct step steps[MOST_STEPS];
    uint32_t step_count;

    struct worker **workers;
    uint64_t token, attempt; /* the daemons' names for it, once a rank has joined */
    uint64_t save_point_serial, save_point_turn;
    const struct saved *rejected;
    bool must_restore;
    bool out_of_step; /* its ranks have not all made the same calls */
    uint32_t deleters, finishers, clean_exits;
    struct answer {
        bool given;
        uint64_t id;
    } answers[MOST_RESTORES];
};

/* A program that does nothing unusual, for the caller to alter and then start. */
struct launch *launch_new(struct job_model *job_model, uint32_t world_size, uint32_t step_count);
/* Its backups, and perhaps its other series. */
void launch_stage(struct launch *launch, int64_t flush_ms);
/* With 0, each rank goes to any node. */
void launch_start(struct launch *launch, uint32_t ranks_per_host);
/* Starts a program that is drawn by chance. */
void launch_any(struct job_model *job_model);
void launch_kill(struct launch *launch);

bool launch_has_part(const struct launch *launch, uint32_t part);
Pb__Policy *launch_policy(struct launch *launch, const char *series);
bool launch_is_over(const struct launch *launch);
/* A rank that has met an error, or was killed. NULL if there is none. */
const struct worker *launch_casualty(const struct launch *launch);

/* Acts as torchrun or Slurm would, and launches the job again and again until that time. */
void launch_supervise(struct job_model *job_model, int64_t until_ms);

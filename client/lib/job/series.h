/* What a worker knows of each series. Call these with the job locked. */
#pragma once

#include "client/lib/environment/signals.h"
#include "client/lib/job/schedule.h"

enum {
    /* A rank cannot be more saves ahead of another than it may have in flight. */
    SERIES_MAX_SAVE_POINTS = 2 * LIMIT_SAVES_IN_FLIGHT
};

struct series {
    char name[LIMIT_NAME_BYTES + 1];
    pb_Policy policy;
    bool warned_of_metric;

    int64_t saved_epoch;
    epochd_position reached; /* by its last save or restore; the epoch is unset if there is none */
    epochd_position resume_at;
    uint64_t newest_id; /* commits may be reported out of order */

    struct step_count count; /* of the positions asked about or saved */
    uint64_t last_ticket;
    struct error staged_loss; /* of that save, which no wait has reported yet */
    bool is_last_lost;        /* it stages, and that save has failed, reported or not */
    bool is_save_requested;   /* by this rank or an operator, until the next save point */
    bool must_commit;         /* so its next save is not staged */
    struct schedule schedule;
    uint64_t checks;
    bool is_due; /* at the last check */
    pb_Proposal_Kind proposal;
    uint64_t save_points[SERIES_MAX_SAVE_POINTS]; /* checks to come, in order */
    size_t save_point_count;
    uint64_t stop_check; /* 0 if there is none */
    uint64_t ticket_before_stop;
    struct signals stop_signals;
};

/* It owns its series, which never move. */
struct series_list {
    struct series *items[LIMIT_SERIES]; /* the first is "backup" */
    size_t count;
};

static inline struct series *series_backup(const struct series_list *list)
{
    return list->items[0];
}

/* NULL if there is none. A NULL name stands for the backup. */
struct series *series_find(const struct series_list *list, const char *name);
/* Adds it if need be. */
struct series *series_open(struct series_list *list, const char *name, struct error *error);
/* Opens "backup" and each series that the daemon knows. `keep` is the join's option. */
bool series_load_known(struct series_list *list, const pb_Joined *joined, uint32_t keep,
                       struct error *error);
void series_free_all(struct series_list *list);

/* After a restore or a deletion. `saved` is NULL if nothing is. */
void series_rewind(struct series_list *list, struct series *series, const pb_Checkpoint *saved);

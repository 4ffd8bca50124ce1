/* What workers and readers are told, against what has really happened. */
#pragma once

#include "tests/sim/history.h"
#include "tests/sim/worker.h"

void answers_see_joined(struct worker *worker, const Pb__Joined *joined);
void answers_see_save_result(struct worker *worker, const Pb__SaveResult *settled);
void answers_see_deleted(const struct worker *worker);
void answers_see_error(const struct worker *worker, enum error_code code);

/* These take a failure too. The first two return the checkpoint that was given, or NULL. */
struct saved *answers_see_restored(struct worker *worker, const Pb__Reply *reply);
struct saved *answers_see_read(const struct client *client, const struct job_model *job_model,
                               const Pb__Choice *choice, const Pb__Reply *reply);

void answers_see_resident(const struct client *client, const struct saved *saved, uint32_t part,
                          const Pb__Resident *resident);
void answers_see_shard(const struct client *client, const struct saved *saved, uint32_t rank,
                       const Pb__Reply *reply);
/* The client has been reading that checkpoint until now. `saved` may be NULL. */
void answers_let_go(const struct client *client, const struct saved *saved);
/* Fails unless the checkpoint has been committed. */
struct saved *answers_see_checkpoint(const struct client *client, const struct job_model *job_model,
                                     const Pb__Checkpoint *checkpoint);

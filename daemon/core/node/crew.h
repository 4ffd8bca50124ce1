/* This node's share of one attempt: its workers, and what their coordinator last said. */
#pragma once

#include "daemon/core/node/session.h"

struct crew {
    struct list in_core, in_job;
    unsigned refs;
    struct job job;
    uint64_t attempt;
    uint64_t coordinator;
    struct list sessions, batches;
    bool lost;  /* its link to the coordinator; those that come back form a new crew */
    bool moved; /* disk work has progressed since the last tick */

    Pb__Standing *standing;
    uint64_t round;         /* of collective calls */
    struct hold *candidate; /* the checkpoint that this round last checked */
    uint64_t check_serial;
};

/* Finds or makes the crew, and returns a reference to it. */
struct crew *crew_open(struct core *core, const struct job *job, uint64_t attempt,
                       uint64_t coordinator);
struct crew *crew_ref(struct crew *crew);
void crew_unref(struct core *core, struct crew *crew);

void crew_send(struct core *core, struct crew *crew, Pb__Peer *message);
void crew_set_candidate(struct core *core, struct crew *crew, struct hold *hold);
void crew_set_standing(struct crew *crew, const Pb__Standing *standing);
/* Why the coordinator would refuse this save, or NULL. */
const Pb__Error *crew_refusal(const struct crew *crew, const Pb__SaveKey *key);

/* Sets its workers adrift, and fails their saves. */
void crew_lose_coordinator(struct core *core, struct crew *crew, int64_t silent_ms);
void crew_describe_loss(const struct core *core, uint64_t coordinator, struct error *error);

void crew_show_progress(struct core *core, struct crew *crew);
/* Passes on the coordinator's side of a ballot, and a worker's. */
void crew_notify(struct core *core, struct crew *crew, const Pb__Reply *notice);
void crew_pass_on(struct core *core, struct session *session, const Pb__Request *request);
void crew_tick(struct core *core, struct crew *crew);

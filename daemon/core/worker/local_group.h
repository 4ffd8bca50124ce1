/* This node's share of one attempt: its workers, and what their coordinator last said. */
#pragma once

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct local_group {
    struct list in_core, in_job;
    unsigned refs;
    struct job job;
    uint64_t attempt;
    uint64_t coordinator;
    struct list sessions, saves;
    bool lost; /* its link to the coordinator; those that come back form a new group */
    int64_t lost_ms;
    bool progressed; /* disk work has progressed since the last tick */

    Pb__SaveRefusals *save_refusals;
    uint64_t round;          /* of collective calls */
    struct lease *candidate; /* the checkpoint that this round last checked */
    uint64_t check_serial;
};

/* Finds or makes the group, and returns a reference to it. */
struct local_group *local_group_open(struct core *core, const struct job *job, uint64_t attempt,
                                     uint64_t coordinator);
struct local_group *local_group_ref(struct local_group *group);
void local_group_unref(struct core *core, struct local_group *group);

void local_group_send(struct core *core, struct local_group *group, Pb__Peer *message);
void local_group_set_candidate(struct core *core, struct local_group *group, struct lease *lease);
void local_group_set_save_refusals(struct local_group *group,
                                   const Pb__SaveRefusals *save_refusals);
/* Why the coordinator would refuse this save, or NULL. */
const Pb__Error *local_group_refusal(const struct local_group *group, const Pb__SaveKey *key);

void local_group_describe_loss(const struct core *core, uint64_t coordinator, struct error *error);

void local_group_tick(struct core *core, struct local_group *group);

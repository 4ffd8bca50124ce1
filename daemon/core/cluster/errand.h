/* A request to any node, this one too, which ends with its last report or with a failure. */
#pragma once

#include "daemon/core/state.h"

struct errand_owner {
    /* Never called before errand_send() returns. `report` is NULL if the errand was cut off. */
    void (*done)(struct core *core, void *owner, uint64_t node, const Pb__Report *report,
                 const struct error *error);
    /* For each report but the last; may be NULL. */
    void (*more)(void *owner, uint64_t node, const Pb__Report *report);
    void *owner;
    bool *moved; /* is set by each report; may be NULL */
};

/* `job` and `owner` may be NULL. */
void errand_send(struct core *core, uint64_t node, const struct job *job, Pb__Peer *message,
                 const struct errand_owner *owner);
void errands_hear(struct core *core, uint64_t sender, const Pb__Peer *message);
void errands_lose_node(struct core *core, uint64_t node);
void errands_tick(struct core *core);

/* The other side: where to send reports. */
struct asker {
    uint64_t node, errand;
};

void errand_report(struct core *core, struct asker asker, Pb__Report *report);
/* `error` may be NULL. */
void errand_finish(struct core *core, struct asker asker, const struct error *error);

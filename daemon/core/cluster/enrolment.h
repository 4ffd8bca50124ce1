/* This node's place in the roster, and whether it can believe the catalog. */
#pragma once

#include "daemon/core/cluster/errand.h"

enum trust {
    TRUST_GIVEN,
    TRUST_PENDING,
    TRUST_REFUSED, /* until an operator acts */
};

/* The caller frees it. */
struct enrolment *enrolment_new(void);
/* Only with a roster that is up to date. Returns the next swap to make, or NULL. */
struct query *enrolment_advance(struct core *core);
/* Emits ACTION_READY, once. */
void enrolment_announce_ready(struct core *core);

/* Whether this node is in the roster, so that the roster means something. */
enum trust enrolment_check(const struct core *core, struct error *error);
/* Whether jobs may be started, listed and pruned. */
enum trust enrolment_trust(const struct core *core, struct error *error);

/* Until the store knows of a job, it follows any catalog. */
void enrolment_note_job(struct core *core);
/* The catalog has forgotten something that this node knows, and must wait for a rebuild. */
void enrolment_doubt(struct core *core);
/* Serves the errand with which a rebuild ends. */
void enrolment_adopt(struct core *core, struct asker asker, uint64_t catalog);

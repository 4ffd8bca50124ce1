/* What marks the experiment that a stage trains. */
#pragma once

#include "client/lib/job/run_record.h"

struct identity {
    pb_Trait traits[LIMIT_TRAITS];
    pb_size_t count;
    uint64_t label; /* a hash of what the program calls the stage, or 0 */
    bool is_recorded, is_compared;
};

/* A fingerprint from the program takes the identity's place. */
bool identity_init(struct identity *identity, const epochd_join_options *options,
                   struct error *error);
/* Forgets what the program has given. */
void identity_begin_stage(struct identity *identity, struct stage stage);
bool identity_set(struct identity *identity, const char *name, const char *value,
                  struct error *error);
void identity_set_label(struct identity *identity, const char *label);
/* Into the field of a message. Returns how many. */
pb_size_t identity_copy(const struct identity *identity, pb_Trait traits[LIMIT_TRAITS]);

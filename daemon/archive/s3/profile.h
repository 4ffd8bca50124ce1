/* What the environment and AWS's shared files say of the store and of the keys to it. */
#pragma once

#include "common/error.h"

enum profile_field {
    PROFILE_REGION,
    PROFILE_ENDPOINT,
    PROFILE_CA_FILE,
    /* The rest are taken together, from the first place that has a key or a token file. */
    PROFILE_KEY_ID,
    PROFILE_SECRET,
    PROFILE_SESSION_TOKEN,
    PROFILE_TOKEN_FILE,
    PROFILE_ROLE,
    PROFILE_FIELD_COUNT,
};

struct profile {
    char *values[PROFILE_FIELD_COUNT]; /* NULL where there is none */
};

/* Reads the files anew. Clear it even on failure. */
bool profile_load(struct profile *profile, struct error *error);
void profile_clear(struct profile *profile);
/* NULL if the variable is unset or empty. */
const char *profile_variable(const char *name);

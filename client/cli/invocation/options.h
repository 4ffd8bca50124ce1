/* The options of all commands, and what each sets in an invocation. */
#pragma once

#include "client/cli/invocation/invocation.h"

/* In the order of --help. */
enum option_id {
    OPTION_NONE,
    OPTION_SERIES,
    OPTION_USER,
    OPTION_YES,
    OPTION_ALL,
    OPTION_STATE,
    OPTION_SAFETY,
    OPTION_CLUSTER,
    OPTION_SINCE,
    OPTION_DIR,
    OPTION_BEST,
    OPTION_TENSORFLOW,
    OPTION_PREFIX,
    OPTION_STATE_FILE,
    OPTION_EPOCH,
    OPTION_STEP,
    OPTION_STAGE,
    OPTION_AS_ONE,
    OPTION_UNDO,
    OPTION_FORGET,
    OPTION_NEW_ARCHIVE,
    OPTION_ADD,
    OPTION_SWITCH,
    OPTION_RETIRE,
    OPTION_REVOKE,
    OPTION_ARCHIVE,
    OPTION_STATE_DIR,
    OPTION_CONFIG,
    OPTION_RESTARTS,
    OPTION_STALL_AFTER,
    OPTION_GRACE,
    OPTION_NODES,
    OPTION_NODE_RANK,
    OPTION_HEAD,
    OPTION_PORT,
    /* Every command takes these. */
    OPTION_JSON,
    OPTION_ADDRESS,
    OPTION_KEY_FILE,
    OPTION_TIMEOUT,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,

    OPTION_FIRST = OPTION_SERIES,
    OPTION_FIRST_COMMON = OPTION_JSON,
};

struct option_spec {
    const char *name;
    const char *value; /* what it takes, or NULL */
    const char *help;
};

extern const struct option_spec option_specs[OPTION_COUNT];

/* What holds before any option is given. */
struct invocation options_defaults(void);
/* Checks the value, which must outlive the invocation, and stores it. */
bool options_apply(struct invocation *invocation, enum option_id option, const char *value,
                   struct error *error);

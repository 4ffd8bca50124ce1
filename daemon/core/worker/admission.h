/* What a request must wait for before it can be served, and for how long. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"

enum prerequisite {
    REQUIRES_NOTHING,
    REQUIRES_MEMBERSHIP, /* this node has entered the catalog */
    REQUIRES_CATALOG,    /* and the catalog can be trusted */
    REQUIRES_GROUP,      /* the worker is not detached */
};

enum admission {
    ADMISSION_NOW,
    ADMISSION_LATER,
    ADMISSION_REFUSED,
};

enum admission admission_check(const struct core *core, const struct session *session,
                               enum prerequisite prerequisite, struct error *error);

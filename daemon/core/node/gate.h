/* What a request must wait for before it can be served, and for how long. */
#pragma once

#include "daemon/core/node/session.h"

enum gate {
    GATE_NONE,
    GATE_ROSTER,  /* this node has entered the catalog */
    GATE_CATALOG, /* and the catalog can be trusted */
    GATE_CREW,    /* the worker is not adrift */
};

enum passage {
    PASSAGE_NOW,
    PASSAGE_LATER,
    PASSAGE_REFUSED,
};

enum passage gate_check(const struct core *core, const struct session *session, enum gate gate,
                        struct error *error);

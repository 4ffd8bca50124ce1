/*
 * The leases on the archive: renewing this node's, and timing those of others.
 *
 * A few of the owner's nodes hold one each. A lease has run out once this node has seen it
 * unchanged for its duration, so no two clocks are ever compared.
 */
#pragma once

#include "daemon/core/state/state.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/task.h"

enum {
    /* A lease lasts this many failure time-outs, and is renewed once in each: 30 s and 5 s by
     * default. */
    ARCHIVE_LEASE_TIMEOUTS = 6
};

enum owner_state {
    OWNER_ALIVE,  /* it has just renewed a lease */
    OWNER_SILENT, /* its lease has not run out yet */
    OWNER_GONE,
};

struct lease_tracker *lease_tracker_new(void);
void lease_tracker_free(struct lease_tracker *tracker);

/* Takes in what a probe that began then has found. `is_ours` says whether this cluster owns it. */
void lease_tracker_update(struct core *core, const struct archive_leases *found, int64_t begun_ms,
                          bool is_ours);
/* Of other catalogs. Unless they are gone, `node` is set to the name of one of their nodes. */
enum owner_state lease_tracker_owner(const struct core *core, const char **node);

/* These fill in a task. The first two return whether there is anything to do. */
bool lease_tracker_plan_renewal(struct core *core, bool is_ours, struct ownership_work *work);
bool lease_tracker_plan_release(struct core *core, struct ownership_work *work);
void lease_tracker_plan_claim(struct core *core, struct ownership_work *work);

/* The next listing does not follow on from the last: it is of another archive, or after an outage.
 */
void lease_tracker_note_gap(struct core *core);

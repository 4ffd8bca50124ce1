/* Works out one job's ledger from what the nodes, the archive and the catalog have of it. */
#pragma once

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

struct store_report {
    uint64_t node; /* 0 for the archive */
    Pb__Inventory *inventory;
};

struct rebuilt_job {
    bool archive_is_new; /* in: only what was found there counts as archived */
    struct ledger ledger;
    bool replaces; /* the catalog's record; otherwise that stands, and only commits have changed */
};

/*
 * `listed` is empty if the catalog lacks the job or cannot read it. All the reports were gathered
 * after the catalog had `since_revision`. Clear the ledger afterwards.
 */
bool rebuild_job(const struct core *core, const struct job *job, const struct ledger *listed,
                 const struct store_report *reports, size_t count, int64_t since_revision,
                 struct rebuilt_job *rebuilt_job, struct error *error);

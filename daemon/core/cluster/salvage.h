/* Works out one job's ledger from what the nodes, the archive and the catalog have of it. */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/core/state.h"

struct evidence {
    uint64_t node; /* 0 for the archive */
    Pb__Inventory *inventory;
};

struct salvage {
    bool archive_is_new; /* in: only what was found there counts as archived */
    struct ledger ledger;
    bool replaces; /* the catalog's record; otherwise that stands, and only commits have changed */
};

/*
 * `listed` is empty if the catalog lacks the job or cannot read it. All the evidence was gathered
 * after the catalog had `since_revision`. Clear the ledger afterwards.
 */
bool salvage_job(const struct core *core, const struct job *job, const struct ledger *listed,
                 const struct evidence *evidence, size_t count, int64_t since_revision,
                 struct salvage *salvage, struct error *error);

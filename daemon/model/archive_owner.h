/* Who owns an archive, and the leases that show that the owner is alive. */
#pragma once

#include "common/error.h"

/* All zeros is an empty directory. */
struct archive_id {
    uint64_t catalog;    /* its owner */
    uint64_t label;      /* tells it from the owner's other archives; 0 if it has none yet */
    uint64_t generation; /* how often it has been taken over */
};

/* A lease is renewed by replacing it, so one that is still there after its duration has run out. */
struct archive_lease {
    uint64_t node, catalog;
    uint64_t serial; /* random; 0 for no lease */
    uint64_t duration_ms;
    char node_name[65]; /* as far as it can be part of a file's name */
};

struct archive_leases {
    struct archive_lease *items;
    size_t count;
};

void archive_leases_add(struct archive_leases *leases, const struct archive_lease *lease);
void archive_leases_clear(struct archive_leases *leases);

/* Fails if a task that wants one archive must leave alone the one that it has found. */
bool archive_id_check_use(struct archive_id wanted, bool only_reads, struct archive_id found,
                          struct error *error);
/* Fails if what a claim for that catalog has found is not what it was meant for. */
bool archive_id_check_claim(struct archive_id seen, uint64_t catalog, struct archive_id found,
                            struct error *error);
/* Fails if another catalog has a lease that is not one of those known to have run out. */
bool archive_leases_check_claim(const struct archive_leases *found,
                                const struct archive_leases *expired, uint64_t catalog,
                                struct error *error);

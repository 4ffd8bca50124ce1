/*
 * One job, as the catalog has it:
 *
 *   jobs/UID/KEY/job                 a JobRecord
 *   jobs/UID/KEY/series/SERIES/ID    a CommitRecord for each checkpoint
 *
 * Every change is one swap on the revision of the JobRecord.
 */
#pragma once

#include "daemon/core/layout.h"
#include "daemon/core/message.h"
#include "daemon/core/query.h"

/* All zeros is the ledger of a job that does not exist. */
struct ledger {
    Pb__JobRecord *record;
    uint64_t catalog;
    int64_t revision;
    Pb__CommitRecord **commits; /* oldest first */
    size_t count;
};

/* Queries whose rows ledger_load() reads. A NULL `uid` lists all users' jobs. */
struct query *ledger_query(uint64_t catalog, const struct job *job);
struct query *ledger_query_all(uint64_t catalog, const uint32_t *uid);
/* A query whose row ledger_read_record() reads. */
struct query *ledger_watch_record(uint64_t catalog, const struct job *job);

/*
 * Reads the job whose rows start at *next, and moves *next past them even if they are damaged.
 * On failure the ledger is as it was.
 */
bool ledger_load_next(struct ledger *ledger, const struct query *query, size_t *next,
                      struct error *error);
bool ledger_load(struct ledger *ledger, const struct query *query, struct error *error);
/* Fails if any row is of a newer format, and not just damaged. */
bool ledger_check_formats(const struct query *query, struct error *error);
/* That of the job's record, even if its rows are damaged. */
int64_t ledger_revision(const struct query *query);
Pb__JobRecord *ledger_read_record(const struct row *row, struct error *error);
void ledger_clear(struct ledger *ledger);

bool ledger_exists(const struct ledger *ledger, const struct job *job, struct error *error);
Pb__CommitRecord *ledger_find(const struct ledger *ledger, uint64_t id);
/* The newest that is neither damaged nor rejected, or NULL. */
Pb__CommitRecord *ledger_newest_good(const struct ledger *ledger);

/* Adds the nodes that hold any of its checkpoints. */
void ledger_add_holders(const struct ledger *ledger, struct nodes *nodes);

/* The caller frees it. */
Pb__Mark *ledger_mark(const struct ledger *ledger);
const Pb__Kept *mark_find(const Pb__Mark *mark, struct checkpoint_ref ref);

/* A change being put together. `record` starts as a shallow copy, for the caller to alter. */
struct change {
    const struct job *job;
    const struct ledger *ledger;
    Pb__JobRecord record;
    struct query *query;
};

void change_begin(struct change *change, const struct job *job, const struct ledger *ledger);
/* For a change that a user has asked for, which no later rebuild may undo. */
void change_make_final(struct change *change);
void change_put(struct change *change, const Pb__CommitRecord *commit);
void change_set_condition(struct change *change, const Pb__CommitRecord *commit,
                          Pb__Condition condition, const char *reason);
void change_set_archival(struct change *change, const Pb__CommitRecord *commit,
                         Pb__Archival archival);
/* Takes it off the nodes. It goes altogether unless it is in the archive. */
void change_prune(struct change *change, const Pb__CommitRecord *commit);
void change_delete(struct change *change, const Pb__CommitRecord *commit);
void change_delete_backup(struct change *change);
struct query *change_finish(struct change *change);
/* Brings the ledger up to date with a swap that has succeeded. */
void ledger_apply(struct ledger *ledger, const struct job *job, const struct query *swap);

/* Whether this launch may build on the job's checkpoints. `record` may be NULL. */
bool record_accepts(const Pb__JobRecord *record, const Pb__Join *join, struct error *error);

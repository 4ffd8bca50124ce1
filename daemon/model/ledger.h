/*
 * One job, as the catalog has it:
 *
 *   jobs/UID/KEY/job                 a JobRecord
 *   jobs/UID/KEY/series/SERIES/ID    a CommitRecord for each checkpoint
 *
 * Every change is one swap on the revision of the JobRecord.
 */
#pragma once

#include "common/error.h"
#include "daemon/base/ids.h"
#include "daemon/base/nodes.h"
#include "daemon/model/commit_list.h"
#include "daemon/model/holders.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

/* All zeros is the ledger of a job that does not exist. */
struct ledger {
    Pb__JobRecord *record;
    uint64_t catalog;
    int64_t revision;
    Pb__CommitRecord **commits; /* oldest first */
    size_t count;
    bool is_damaged; /* it is empty since read_ledger() could not make sense of its rows */

    /* ledger_put() and ledger_drop() keep these, so that a commit need not look at all the rest. */
    struct holders holders;
    struct commit_list *series; /* none is empty */
    size_t series_count;
};

/* The caller frees these. Wherever a series may be NULL, that stands for all. */
char *ledger_record_key(const struct job *job);
char *ledger_series_prefix(const struct job *job, const char *series);
char *ledger_commit_key(const struct job *job, const Pb__CommitRecord *commit);

/* Queries whose rows ledger_load() reads. A NULL `uid` lists all users' jobs. */
struct query *ledger_query(uint64_t catalog, const struct job *job);
struct query *ledger_query_all(uint64_t catalog, const uint32_t *uid);
/* For the job that any of its keys belongs to. */
struct query *ledger_query_by_key(uint64_t catalog, const char *key);
/* Of all jobs, only the keys and revisions of their records. */
struct query *ledger_query_revisions(uint64_t catalog);
/* A query whose row ledger_read_record() reads. No key has this revision, so it ends at once. */
#define REVISION_UNSEEN (-1)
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
/* Replaces `to`, and leaves `from` empty. */
void ledger_take(struct ledger *to, struct ledger *from);

bool ledger_exists(const struct ledger *ledger, const struct job *job, struct error *error);
/* For one more checkpoint in that series. */
bool ledger_has_room(const struct ledger *ledger, const char *series, struct error *error);
Pb__CommitRecord *ledger_find(const struct ledger *ledger, uint64_t id);
Pb__CommitRecord *ledger_require(const struct ledger *ledger, uint64_t id, struct error *error);
/* The newest that is neither damaged nor rejected, or NULL. */
Pb__CommitRecord *ledger_newest_good(const struct ledger *ledger, const char *series);
/* Oldest first. */
struct commit_list ledger_series(const struct ledger *ledger, const char *series);
struct commit_list ledger_stage(const struct ledger *ledger, const char *series, uint32_t stage);
bool commit_is_in(const Pb__CommitRecord *commit, const char *series);
bool commit_check_series(const Pb__CommitRecord *commit, const char *series, struct error *error);

/* Adds the nodes that hold any of its checkpoints. */
void ledger_add_holders(const struct ledger *ledger, struct nodes *nodes);

/* Takes the commit over, in place of any with its id. */
void ledger_put(struct ledger *ledger, Pb__CommitRecord *commit);
/* Skips the ids that it does not have. */
void ledger_drop(struct ledger *ledger, const struct ids *ids);
/*
 * Brings the ledger up to date with a swap that has succeeded, and gives the ids of the checkpoints
 * that it has put or deleted.
 */
struct ids ledger_apply(struct ledger *ledger, const struct job *job, const struct query *swap);

/* Gives a blank, with no name, for one that the record does not know. `record` may be NULL. */
const Pb__Series *record_series(const Pb__JobRecord *record, const char *name);
bool record_was_finished_by(const Pb__JobRecord *record, uint64_t launch);
/* Whether a checkpoint that the record does not list could still be committed. */
bool record_may_yet_commit(const Pb__JobRecord *record, struct checkpoint_ref ref);
/* An empty one goes with any. */
bool fingerprints_conflict(const char *a, const char *b);
/* Whether this launch may build on the job's checkpoints. `record` may be NULL. */
bool record_accepts(const Pb__JobRecord *record, const Pb__Join *join, struct error *error);

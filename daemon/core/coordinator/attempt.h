/*
 * One launch of a job, as its coordinator sees it. Handlers change its state and then call
 * attempt_advance(), which starts whatever has become possible and frees the attempt at its end.
 */
#pragma once

#include "common/error.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/state/state.h"
#include "daemon/model/change.h"
#include "daemon/model/event.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"
#include "proto/limits.h"

enum attempt_state {
    ATTEMPT_FORMING,
    ATTEMPT_CLEARING, /* all have joined, and asked for a fresh start */
    ATTEMPT_RUNNING,
    ATTEMPT_YIELDING, /* superseded, but still committing what was fully handed over */
    ATTEMPT_FENCED,   /* superseded; stays to say so until its ranks have gone */
    ATTEMPT_FAILED,   /* never ran */
};

struct rank {
    Pb__Presence__State presence;
    uint32_t member, pid;
    int64_t timeout_ms;
    bool stalled;
    int64_t since_ms; /* of its stall, or of a presence other than ALIVE */
    int64_t heard_ms; /* last, if it is not ALIVE */
    bool has_told_error;
    uint64_t next_save;
    uint64_t steps; /* that it is known to have finished */
};

static inline bool rank_is_stalled(const struct rank *rank)
{
    return rank->stalled && rank->presence == PB__PRESENCE__STATE__ALIVE;
}

/* A node that has ranks of the attempt. The first is the chief's. */
struct member {
    size_t index;
    uint64_t node;
    char *name;
    bool lost; /* its link; it is left out until one of its ranks comes back */
};

/* Who has arrived somewhere, among the ranks or the members, and how long the others may take. */
struct barrier {
    struct bitset present;
    int64_t since_ms, timeout_ms;
};

/* As Work in stored.proto. A milestone that is not reached has no time. */
struct launch_work {
    Pb__Milestone began, resumed, saved;
    uint64_t stall_ms;
    int64_t committed_ms; /* the steady time of the last commit to any series */
};

/* Whose node a failure counts against. */
enum culprit {
    CULPRIT_RANK,
    CULPRIT_CATALOG,   /* the rank gave up on a call that the catalog had failed */
    CULPRIT_LOST_NODE, /* or on a save that had no node for a copy */
};

struct launch_ending {
    enum {
        ENDING_UNKNOWN,
        ENDING_STOP,
        ENDING_NO_START,
        ENDING_FAULT, /* of a rank */
    } kind;
    int64_t since_ms;
    uint32_t rank;
    enum culprit culprit;
    char cause[LIMIT_CAUSE_BYTES + 1];
    bool is_recorded;
};

struct attempt;
struct agreement;
struct collective;
struct flush_clock;
struct restore;

/* One change to the catalog: what it is, and what follows from it. */
struct txn {
    /* Is called again if another change comes first. With NULL, the ledger is only read again. */
    void (*describe)(struct core *core, struct attempt *attempt, struct change *change);
    /* `in_doubt`: it failed, but may have taken effect. */
    void (*done)(struct core *core, struct attempt *attempt, const struct error *error,
                 bool in_doubt);
};

struct attempt {
    struct list in_core, in_job;
    struct job job;
    uint64_t number;
    enum attempt_state state;
    Pb__Join *join; /* the chief's */

    struct ledger ledger;
    struct audience audience; /* its members */
    const struct txn *txn;    /* of the change in flight */
    /* Is called after the `done` of each, and may free the attempt. */
    void (*after_txn)(struct core *core, struct attempt *attempt, const struct error *error);
    bool in_doubt;    /* the ledger may be behind the catalog */
    bool met_rebuild; /* since the job's last commit */
    bool is_txn_in_doubt, txn_needs_index, has_told_outage;
    uint64_t txn_id;
    int64_t txn_begun_ms, txn_retry_at_ms; /* the second is 0 unless it waits */

    struct rank *ranks;
    struct member **members;
    size_t member_count;
    struct map members_by_node;
    struct barrier joined;
    uint32_t gone, away;
    bool has_crashed;          /* one of those that are gone has died */
    struct error disagreement; /* dooms a forming attempt */

    struct error refusal, missing_rank; /* see SaveRefusals in peer.proto */
    uint64_t missing_from;
    bool short_of_copies, has_told_volatile;
    bool must_restore;         /* the backup, before any save */
    bool has_unrestored_stage; /* the same for backups alone, after a stage has finished */
    bool needs_more_changes;   /* for the fresh start or the finish under way */
    bool has_told_start;       /* whether it resumes or starts over */
    bool progressed;           /* since the last tick */
    bool has_unshown_progress;
    char *fresh_notice;
    int64_t progress_shown_ms;
    int64_t disk_progressed_ms;

    struct list saves, failed_saves;
    uint64_t next_save, last_id, saves_begun;
    struct error missed_saves;        /* for saves that a rank missed while it was away */
    int64_t begun_ms, flush_again_ms; /* the second, if the last flush has not committed */
    struct flush_clock *flush_clocks; /* of the series that are staged, from their first commit */
    size_t flush_clock_count;
    struct collective *call;
    struct restore *restore; /* of that call, if it is one */
    uint64_t round;
    struct list rejections, save_requests;
    struct agreement *agreement;

    /* For operators. */
    uint32_t failing;          /* saves, since the last commit */
    struct error last_failure; /* since the last success */
    int64_t lacked_copies_ms;  /* when a save last failed for that */
    Pb__EventRow *failures[LIMIT_PAST_FAILURES];
    size_t failure_count;
    char *staged_loss; /* why the last such save failed, unless a commit has followed */
    struct launch_work work;
    struct launch_ending ending;
};

#define attempt_log(core, priority, of, ...)                                                       \
    emit_log_about(core, priority, &(of)->job, (struct subject){.attempt = (of)->number},          \
                   __VA_ARGS__)
#define rank_log(core, priority, of, who, ...)                                                     \
    emit_log_about(core, priority, &(of)->job,                                                     \
                   (struct subject){.attempt = (of)->number, .has_rank = true, .rank = (who)},     \
                   __VA_ARGS__)

struct attempt *attempt_find(struct core *core, const struct job *job, uint64_t number);
void attempt_move(struct core *core, struct attempt *attempt, enum attempt_state state);

void attempt_send(struct core *core, const struct attempt *attempt, uint64_t node,
                  Pb__Peer *message);
void attempt_broadcast(struct core *core, const struct attempt *attempt, Pb__Peer *message);
/* Sees to it that all members have their excerpts of the ledger, and hear of its changes. */
void attempt_announce(struct core *core, struct attempt *attempt);
/* Returns member_count for a node that is no member. */
size_t attempt_member_index(const struct attempt *attempt, uint64_t node);
void attempt_add_member(struct attempt *attempt, uint64_t node, const char *name);
bool attempt_has_rank(const struct attempt *attempt, uint32_t rank);
uint32_t attempt_copies(const struct attempt *attempt);
bool attempt_is_superseded(const struct attempt *attempt);

/* An initializer. */
#define SAVE_REFUSALS(attempt)                                                                     \
    MESSAGE(save_refusals, .refusal = WIRE_ERROR(&(attempt)->refusal),                             \
            .missing_rank = WIRE_ERROR(&(attempt)->missing_rank),                                  \
            .missing_from = (attempt)->missing_from, .has_crashed = (attempt)->has_crashed)

/* As PEER(), for a Reply that a node passes on to its workers. */
#define NOTICE(KIND, field, body)                                                                  \
    PEER(NOTICE, notice,                                                                           \
         &(Pb__Reply)MESSAGE(reply, .body_case = PB__REPLY__BODY_##KIND, .field = (body)))

/* Why a save with this key cannot succeed. */
bool attempt_accepts_save(const struct attempt *attempt, const Pb__SaveKey *key,
                          struct error *error);
bool attempt_accepts_series(const struct attempt *attempt, const char *series, struct error *error);
void attempt_publish_save_refusals(struct core *core, const struct attempt *attempt);
/* NULL allows saves again. Neither has any effect once the attempt is superseded. */
void attempt_refuse_saves(struct core *core, struct attempt *attempt, const struct error *refusal);
/* Refuses saves until the backup is restored, or allows them again. */
void attempt_demand_restore(struct core *core, struct attempt *attempt, bool demanded);

void attempt_set_fenced_error(const struct attempt *attempt, struct error *error);

/* Of a save or a collective call, for operators. */
void attempt_note_failure(struct core *core, struct attempt *attempt, const struct error *error);

/*
 * A job that this node has something of. Its coordinator sends a mark after each change, and for
 * all that such news can miss, the node patrols: it compares its store with the catalog.
 */
#pragma once

#include "daemon/core/summary.h"

struct shelf {
    struct list in_core, in_job, waiters;
    struct job job;
    Pb__Mark *news;
    bool wants_patrol, busy, moved;
    int64_t patrolled_ms; /* orders the core's list, so that those which are due come first */
    struct survey survey; /* of the patrol under way */
    struct error trouble; /* of the last */
    bool vacant;          /* the last found nothing to look after */
    bool shedding;        /* a copy that it is not to hold */
    struct checkpoint_ref *stored; /* the directories that the last mark met */
    size_t stored_count;
    uint64_t archive_recoveries; /* that it has acted on */

    /* For its keeper. */
    struct summary summary;
    bool repairing, archiving;
    uint64_t unrepairable; /* the last id that a repair failed on; newer ones wait for older ones */
    uint64_t archived_sequence;
    size_t archive_turn;
    bool archive_again; /* it was due while a pass was under way */
    int64_t archive_surveyed_ms;
    struct {
        uint64_t id; /* the newest, or 0 */
        int64_t since_ms;
    } unshown; /* checkpoints that the archive should have, and does not show */
};

typedef void shelf_ready(struct core *core, void *owner, const struct error *patrol_error);

/* Call it after storing anything. It stays for as long as patrols find something to look after. */
struct shelf *shelf_open(struct core *core, const struct job *job);
/* Gives NULL if there is none. */
struct shelf *shelf_find(const struct core *core, const struct job *job);
/* Whether the job's user is below LIMIT_JOBS here, without it. */
bool shelves_have_room(const struct core *core, const struct job *job, struct error *error);

void shelf_tidy(struct core *core, const struct job *job, const Pb__Mark *mark);
void shelf_patrol(struct core *core, const struct job *job);
/* Calls back, perhaps at once, when the above have all been done. */
void shelf_await(struct core *core, const struct job *job, bool *moved, shelf_ready *ready,
                 void *owner);

/* In the background, a few jobs at a time. */
void shelf_patrol_soon(struct core *core, const struct job *job);
void shelves_patrol_soon(struct core *core);
/* Has those nodes do so. */
void shelf_nudge(struct core *core, const struct job *job, const struct nodes *nodes);

/* Sends the ledger's mark to its holders and to `others`, which it adds them to. */
void shelf_announce(struct core *core, const struct job *job, const struct ledger *ledger,
                    struct nodes *others);

void shelves_tick(struct core *core);
void shelves_free(struct core *core);

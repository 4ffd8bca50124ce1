/* A rank's program, and what client/lib does for it. */
#pragma once

#include "proto/protocol.h"
#include "tests/sim/client.h"
#include "tests/sim/launch.h"

/* As in client/lib/job/save_agreement.c, for the backup series alone. */
struct voter {
    uint64_t turns, bound_to, stop_turn;
    uint64_t cued_turns; /* a bit for each */
    Pb__SavePoint last;
    Pb__Proposal__Kind proposal;
    int64_t proposed_ms, asked_ms;
    bool gave_up, has_broken_promise;
};

struct worker {
    struct client client;
    struct launch *launch;
    uint32_t rank;
    void (*next)(struct worker *worker); /* what the program does next */
    enum error_code error;               /* the first that it has met */
    bool has_finished, has_left;

    Pb__Resume resume;
    struct layout_name session; /* starts the names of its directories */
    bool joined, rejoining, daemon_is_stopping, is_awaited, is_saving, was_warned;
    int64_t cut_off_ms;
    uint8_t *slots[LIMIT_SLOTS_PER_WORKER];
    struct voter voter;

    uint32_t restores, step;
    int64_t first_epoch;
    const struct saved *held;
    bool is_spoilt;             /* the save in hand, by a lost connection */
    uint32_t handed, unsettled; /* a bit for each step */
    bool is_waiting;            /* for all of them */
    uint32_t opened_part;       /* from memory */
};

static inline struct worker *worker_of(struct client *client)
{
    return container_of(client, struct worker, client);
}

struct worker *worker_start(struct launch *launch, uint32_t rank, struct host *host);

/* Between the parts of a worker. */
void worker_go_on(struct worker *worker, int64_t after_ms, void (*next)(struct worker *worker));
/* As above, after waiting for a daemon that may be restarting. */
void worker_reconnect(struct worker *worker, void (*next)(struct worker *worker));
void worker_send_heartbeat(struct worker *worker);
/* Returns false if the program ends with that, which a stubborn one does not. */
bool worker_survives(struct worker *worker, enum error_code code);
void worker_join(struct worker *worker, client_then *then);
/* Keeps what the reply to a join says. */
void worker_note_joined(struct worker *worker, const Pb__Joined *joined);

/*
 * One client connection. A session serves one request at a time, and outlives its connection for as
 * long as tasks, queries or handed-over saves refer to it.
 */
#pragma once

#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/core/replica/account.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/slot.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/model/event.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "proto/limits.h"

enum session_state {
    SESSION_GREETING,
    SESSION_UNJOINED, /* an operator, a reader, or a worker that has yet to ask to join */
    SESSION_JOINING,  /* looks for the attempt of its launch */
    SESSION_ADMITTED,
    SESSION_WORKING,
    SESSION_LEAVING,
    SESSION_CLOSED,
};

/* For an attempt to belong to. */
struct search {
    bool busy, is_record_new;
    uint64_t asked;     /* the node whose answer is awaited, or 0 */
    int64_t revision;   /* of the job's record, when last seen */
    struct error error; /* why a worker is detached */
    int64_t since_ms, begun_ms;
};

struct session {
    struct list in_core;
    uint64_t id; /* never used twice, unlike the connection */
    uint32_t connection, uid, pid;
    struct caller caller;
    struct account *account;
    enum session_state state;
    unsigned refs;
    Pb__Request *request; /* the one being served */
    bool waiting;         /* for the catalog or for a coordinator, before it can be served */
    bool progressed;      /* disk work for the request has progressed */
    int64_t heard_ms, asked_ms;
    struct job job;
    struct lease *leases[LIMIT_HOLDS_PER_WORKER];
    size_t lease_count;

    /* The rest is for workers. */
    struct layout_name token; /* starts the names of its directories */
    uint32_t rank;
    Pb__Join *join;
    struct search search;
    struct local_group *group;         /* NULL while it is detached */
    struct local_group *group_at_take; /* keeps a hand-over during which it is detached */
    struct list in_group;
    Pb__Presence__State presence;
    uint64_t calls, steps; /* as of its last heartbeat */
    int64_t active_ms;
    bool stalled;
    bool in_call;      /* the coordinator has yet to end its collective call */
    bool is_held_back; /* the reply to its hand-over waits for its saves to end */
    bool handing_over; /* the coordinator has yet to hear of its hand-over */
    bool is_ready_for_stop;
    bool warned_of_strays, warned_of_wait;
    uint64_t call_attempt, call_round;
    uint64_t last_ticket, next_save, next_lone_save;
    unsigned saves_in_flight;
    unsigned staged_saves;        /* those of them that nobody is waiting for, or writing */
    struct checkpoint_ref backup; /* the last that it saved or restored; its id is 0 if none */
    struct slot *slots[LIMIT_SLOTS_PER_WORKER]; /* NULL where an index is unused */
};

/* Only sessions that are still connected are found. */
struct session *session_at(struct core *core, uint32_t connection);
struct session *session_find(struct core *core, uint64_t id);

struct session *session_ref(struct session *session);
void session_unref(struct core *core, struct session *session);
void session_move(struct core *core, struct session *session, enum session_state state);
bool session_is_serving(const struct session *session, Pb__Request__BodyCase kind);

bool uid_is_administrator(const struct core *core, uint32_t uid);
bool session_is_administrator(const struct core *core, const struct session *session);
/* For a holder of the cluster key. */
void session_act_as(struct core *core, struct session *session, uint32_t uid);
/* Whether this daemon can store files for the owner of session->job. */
bool session_check_is_served(const struct core *core, const struct session *session,
                             struct error *error);

/* An initializer: `REPLY(JOINED, joined, &joined)`. */
#define REPLY(KIND, field, body)                                                                   \
    (&(Pb__Reply)MESSAGE(reply, .body_case = PB__REPLY__BODY_##KIND, .field = (body)))

#define PROGRESS_NOTICE REPLY(PROGRESS, progress, &(Pb__Progress)MESSAGE(progress))

/* Rows and notices. All sending is harmless once the session is closed. */
void session_send(struct core *core, struct session *session, const Pb__Reply *message);
void session_warn(struct core *core, struct session *session, const char *text);
/* Once, when a join has waited for longer than a new catalog takes to open. */
void session_explain_wait(struct core *core, struct session *session, const struct error *why);
void session_show_progress(struct core *core, struct session *session, uint64_t done,
                           uint64_t total);

/* These end the request, and free it. */
void session_reply(struct core *core, struct session *session, const Pb__Reply *reply);
void session_reply_with_fd(struct core *core, struct session *session, const Pb__Reply *reply,
                           int fd, bool lends_fd);
/* Replies `failure`, or `done` if that is NULL. */
void session_finish_with(struct core *core, struct session *session, Pb__Error *failure);
void session_finish(struct core *core, struct session *session, const struct error *error);

/* The leases of a worker or a reader. */
void session_leases_add(struct core *core, struct session *session, struct lease *lease);
struct lease *session_leases_find(const struct session *session, uint64_t id);
void session_leases_release(struct core *core, struct session *session, uint64_t id);
/* NULL stands for all series. */
void session_leases_release_all(struct core *core, struct session *session, const char *series);

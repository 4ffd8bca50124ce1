#include "daemon/core/node/crew.h"

#include "daemon/core/cluster/roster.h"
#include "daemon/core/node/batch.h"
#include "daemon/core/node/gate.h"
#include "daemon/core/node/hold.h"

struct crew *crew_open(struct core *core, const struct job *job, uint64_t attempt,
                       uint64_t coordinator)
{
    const struct list *crews = job_index_find(&core->crews_by_job, job);
    list_each (struct crew, crew, crews, in_job)
        if (!crew->lost && crew->attempt == attempt && crew->coordinator == coordinator)
            return crew_ref(crew);

    struct crew *crew = memory_new(struct crew);
    crew->job = *job;
    crew->attempt = attempt;
    crew->coordinator = coordinator;
    list_init(&crew->sessions);
    list_init(&crew->batches);
    list_append(&core->crews, &crew->in_core);
    job_index_add(&core->crews_by_job, job, &crew->in_job);
    return crew_ref(crew);
}

struct crew *crew_ref(struct crew *crew)
{
    crew->refs++;
    return crew;
}

void crew_unref(struct core *core, struct crew *crew)
{
    if (--crew->refs > 0)
        return;
    crew_set_candidate(core, crew, NULL);
    message_free(crew->standing);
    list_remove(&crew->in_core);
    job_index_remove(&core->crews_by_job, &crew->job, &crew->in_job);
    free(crew);
}

void crew_send(struct core *core, struct crew *crew, Pb__Peer *message)
{
    if (!crew->lost)
        emit_to_peer(core, crew->coordinator, &crew->job, crew->attempt, message);
}

void crew_set_candidate(struct core *core, struct crew *crew, struct hold *hold)
{
    if (crew->candidate)
        hold_unref(core, crew->candidate);
    crew->candidate = hold;
}

void crew_set_standing(struct crew *crew, const Pb__Standing *standing)
{
    message_free(crew->standing);
    crew->standing = message_copy(standing);
}

const Pb__Error *crew_refusal(const struct crew *crew, const Pb__SaveKey *key)
{
    return crew->standing ? standing_refusal(crew->standing, key) : NULL;
}

void crew_describe_loss(const struct core *core, uint64_t coordinator, struct error *error)
{
    error_set(error, ERROR_PEER_LOST, "node %s, where the chief runs, is out of reach",
              roster_name(core, coordinator));
}

static void set_adrift(struct core *core, struct session *session, const struct error *why,
                       int64_t since_ms)
{
    struct crew *crew = session->crew;
    list_remove(&session->in_crew);
    session->crew = NULL;
    crew_unref(core, crew);
    session->search = (struct search){.lapse = *why, .since_ms = since_ms};
    session->waiting |= session->in_call || session_is_serving(session, PB__REQUEST__BODY_REJECT);
    if (session->state == SESSION_ADMITTED)
        session_end(core, session, why);
}

void crew_lose_coordinator(struct core *core, struct crew *crew, int64_t silent_ms)
{
    struct error why;
    crew_describe_loss(core, crew->coordinator, &why);
    crew_ref(crew)->lost = true;
    batches_abandon(core, crew, &why);
    list_each (struct session, session, &crew->sessions, in_crew)
        set_adrift(core, session, &why, core->now.steady_ms - silent_ms);
    crew_unref(core, crew);
}

void crew_show_progress(struct core *core, struct crew *crew)
{
    list_each (struct session, session, &crew->sessions, in_crew)
        session_send(core, session, PROGRESS_NOTICE);
}

void crew_notify(struct core *core, struct crew *crew, const Pb__Reply *notice)
{
    list_each (struct session, session, &crew->sessions, in_crew)
        if (notice->body_case != PB__REPLY__BODY_PROPOSAL || session->rank == 0)
            session_send(core, session, notice);
}

/* A worker that is adrift repeats its proposal, so nothing has to be kept for later. */
void crew_pass_on(struct core *core, struct session *session, const Pb__Request *request)
{
    struct error error;
    enum passage passage = gate_check(core, session, GATE_CREW, &error);
    if (passage == PASSAGE_REFUSED) {
        Pb__Decision decision = MESSAGE(decision, .releases_all = error.code == ERROR_FENCED,
                                        .failure = WIRE_ERROR(&error));
        session_send(core, session, REPLY(DECISION, decision, &decision));
    } else if (session->crew && request->body_case == PB__REQUEST__BODY_PROPOSAL) {
        crew_send(core, session->crew, PEER(PROPOSAL, proposal, request->proposal));
    } else if (session->crew) {
        Pb__RankPromise promise =
            MESSAGE(rank_promise, .rank = session->rank, .promise = request->promise);
        crew_send(core, session->crew, PEER(PROMISE, promise, &promise));
    }
}

void crew_tick(struct core *core, struct crew *crew)
{
    if (crew->moved)
        crew_send(core, crew, PEER(WORKING, working, EMPTY_MESSAGE));
    crew->moved = false;
}

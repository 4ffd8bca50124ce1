#include "daemon/core/node/node.h"

#include "daemon/core/node/batch.h"
#include "daemon/core/node/collective.h"
#include "daemon/core/node/inspect.h"
#include "daemon/core/node/join.h"
#include "daemon/core/node/sweep.h"

void node_free(struct core *core)
{
    sweep_forget_blocked_jobs(core);
    free(core->by_connection);
}

void node_tick(struct core *core)
{
    list_each (struct session, session, &core->sessions, in_core)
        session_tick(core, session);
    list_each (struct crew, crew, &core->crews, in_core)
        crew_tick(core, crew);
}

static void receive_answer(struct core *core, uint64_t sender, const struct job *job,
                           const Pb__Peer *message)
{
    const Pb__Answer *answer = message->answer;
    struct session *session = session_find(core, answer->session);
    if (!session) {
        /* It was admitted, or it changed the catalog, and went before it heard so. */
        if (answer->has_admitted_rank)
            join_withdraw(core, sender, job, message);
        else if (!answer->failure && !answer->later)
            sweep_job(core, job, NULL, NULL);
        return;
    }
    if (session_is_serving(session, PB__REQUEST__BODY_JOIN))
        join_answered(core, session, sender, message);
    else if (session_is_serving(session, PB__REQUEST__BODY_PURGE))
        inspect_purged(core, session, answer);
    else if (session_is_serving(session, PB__REQUEST__BODY_REJECT))
        session_finish_with(core, session, answer->failure);
}

static void deliver_to_crew(struct core *core, struct crew *crew, const Pb__Peer *message)
{
    switch (message->body_case) {
    case PB__PEER__BODY_STARTED:
        join_started(core, crew, message->started);
        break;
    case PB__PEER__BODY_STANDING:
        crew_set_standing(crew, message->standing);
        break;
    case PB__PEER__BODY_WRITE:
        batch_write(core, crew, message->write);
        break;
    case PB__PEER__BODY_SETTLE:
        batch_settle(core, crew, message->settle);
        break;
    case PB__PEER__BODY_CHECK:
        collective_check(core, crew, message->check);
        break;
    case PB__PEER__BODY_OUTCOME:
        collective_outcome(core, crew, message->outcome);
        break;
    case PB__PEER__BODY_PROGRESS:
        crew_show_progress(core, crew);
        break;
    default:
        break;
    }
}

void node_receive(struct core *core, uint64_t sender, const struct job *job,
                  const Pb__Peer *message)
{
    if (message->body_case == PB__PEER__BODY_ANSWER) {
        receive_answer(core, sender, job, message);
        return;
    }
    /* Even with all its workers gone, a node has files to prune and votes to refuse. */
    struct crew *crew = crew_open(core, job, message->attempt, sender);
    deliver_to_crew(core, crew, message);
    crew_unref(core, crew);
}

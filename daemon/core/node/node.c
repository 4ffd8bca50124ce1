#include "daemon/core/node/node.h"

#include "daemon/core/cluster/enrolment.h"
#include "daemon/core/cluster/errand.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/node/account.h"
#include "daemon/core/node/batch.h"
#include "daemon/core/node/collective.h"
#include "daemon/core/node/curation.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/join.h"
#include "daemon/core/node/litter.h"
#include "daemon/core/node/loan.h"
#include "daemon/core/node/order.h"
#include "daemon/core/node/reading.h"
#include "daemon/core/node/scrub.h"
#include "daemon/core/node/shelf.h"
#include "daemon/core/node/supply.h"

static void store_surveyed(struct core *core, struct task *task)
{
    /* Serving a store that cannot be compared with the catalog could start its jobs afresh. */
    if (task->error.code) {
        emit(core,
             (struct action){.kind = ACTION_FAILED, .text = memory_copy_text(task->error.text)});
        return;
    }
    for (size_t i = 0; i < task->jobs.count; i++)
        shelf_patrol_soon(core, &task->jobs.items[i]);
    if (task->jobs.count)
        enrolment_note_job(core);
    roster_begin(core);
}

void node_recover(struct core *core)
{
    accounts_tick(core);
    emit_task(core, TASK_SURVEY_STORE, NULL, store_surveyed, NULL);
}

void node_free(struct core *core)
{
    loans_free(core);
    shelves_free(core);
    accounts_free(core);
    litter_free(core);
    free(core->by_connection);
}

void node_tick(struct core *core)
{
    supplies_tick(core);
    orders_tick(core);
    node_retry_requests(core);
    list_each (struct session, session, &core->sessions, in_core)
        session_tick(core, session);
    list_each (struct crew, crew, &core->crews, in_core)
        crew_tick(core, crew);
    readings_tick(core);
    shelves_tick(core);
    scrub_tick(core);
    litter_tick(core);
    accounts_tick(core);
}

void node_lose_peer(struct core *core, uint64_t node, int64_t silent_ms)
{
    supplies_lose_node(core, node);
    loans_lose_node(core, node);
    list_each (struct session, session, &core->sessions, in_core)
        join_lose_node(core, session, node);
    list_each (struct crew, crew, &core->crews, in_core)
        if (crew->coordinator == node && !crew->lost)
            crew_lose_coordinator(core, crew, silent_ms);
}

static void receive_answer(struct core *core, uint64_t sender, const struct job *job,
                           const Pb__Peer *message)
{
    const Pb__Answer *answer = message->answer;
    struct session *session = session_find(core, answer->session);
    if (!session) {
        if (answer->has_admitted_rank)
            join_withdraw(core, sender, job, message);
    } else if (session->search.asked == sender) {
        join_answered(core, session, sender, message);
    } else if (session->state == SESSION_VISITOR) {
        /* A Seize is only ever sent to this node's own coordinator. */
        if (sender == core->settings.node)
            curation_seized(core, session, answer);
    } else if (session_is_serving(session, PB__REQUEST__BODY_REJECT)) {
        session_finish_with(core, session, answer->failure);
    }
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
    case PB__PEER__BODY_NOTICE:
        crew_notify(core, crew, message->notice);
        break;
    default:
        break;
    }
}

void node_receive(struct core *core, uint64_t sender, const struct job *job,
                  const Pb__Peer *message)
{
    struct asker asker = {sender, message->errand};
    switch (message->body_case) {
    case PB__PEER__BODY_ANSWER:
        receive_answer(core, sender, job, message);
        break;
    case PB__PEER__BODY_TIDY:
        shelf_tidy(core, job, message->tidy);
        break;
    case PB__PEER__BODY_DISCARD:
        hold_remove(core, job, checkpoint_ref_of(message->discard));
        break;
    case PB__PEER__BODY_PATROL:
        shelf_patrol_soon(core, job);
        break;
    case PB__PEER__BODY_LOAN:
        loan_grant(core, asker, job, message->loan);
        break;
    case PB__PEER__BODY_REPAYMENT:
        loan_end(core, sender, message->repayment);
        break;
    case PB__PEER__BODY_PROBE:
        errand_finish(core, asker, NULL);
        break;
    case PB__PEER__BODY_ORDER:
        order_receive(core, asker, job, message->order);
        break;
    case PB__PEER__BODY_STOCKTAKING:
        order_take_stock(core, asker, message->stocktaking->of_archive);
        break;
    case PB__PEER__BODY_ADOPT:
        enrolment_adopt(core, asker, message->adopt);
        break;
    case PB__PEER__BODY_REPORT:
        errands_hear(core, sender, message);
        break;
    default: {
        /* Even with all its workers gone, a node has files to remove and votes to refuse. */
        struct crew *crew = crew_open(core, job, message->attempt, sender);
        deliver_to_crew(core, crew, message);
        crew_unref(core, crew);
    }
    }
}

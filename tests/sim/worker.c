/* The library's part: heartbeats, notices, and coming back after a daemon has restarted. */
#include "tests/sim/worker.h"

#include <string.h>

#include "common/text.h"
#include "tests/sim/agenda.h"
#include "tests/sim/answers.h"
#include "tests/sim/chance.h"
#include "tests/sim/program.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"
#include "tests/sim/voter.h"

enum {
    /* Between the starts of two ranks. */
    SKEW_MS = 100,
    TRY_AGAIN_MS = 100,
};

/* The heartbeat's thread holds the library's lock while it joins again. */
static void run_next(void *subject)
{
    struct worker *worker = subject;
    if (worker->client.ended)
        return;
    if (worker->rejoining)
        worker_go_on(worker, TRY_AGAIN_MS, worker->next);
    else
        worker->next(worker);
}

void worker_go_on(struct worker *worker, int64_t after_ms, void (*next)(struct worker *worker))
{
    worker->next = next;
    agenda_add(now_ms() + after_ms, &worker->client.awake_ms, run_next, worker);
}

static void await_daemon(void *subject)
{
    struct worker *worker = subject;
    const struct client *client = &worker->client;
    bool may_return = client->may_return && now_ms() - worker->cut_off_ms < plan.failure_timeout_ms;
    if (!client->ended &&
        (client->socket ? worker->daemon_is_stopping && !worker->is_awaited : may_return))
        agenda_add(now_ms() + TRY_AGAIN_MS, &client->awake_ms, await_daemon, worker);
    else
        run_next(worker);
}

void worker_reconnect(struct worker *worker, void (*next)(struct worker *worker))
{
    worker->next = next;
    await_daemon(worker);
}

bool worker_survives(struct worker *worker, enum error_code code)
{
    if (code == ERROR_NONE)
        return true;
    answers_see_error(worker, code);
    if (!worker->error)
        worker->error = code;
    if (!worker->launch->stubborn)
        client_end(&worker->client);
    return worker->launch->stubborn;
}

void worker_join(struct worker *worker, client_then *then)
{
    const struct launch *launch = worker->launch;
    char launch_id[24];
    text_format(launch_id, sizeof launch_id, "%zu", launch->serial);
    Pb__Join join =
        MESSAGE(join, .job = launch->job_model->job.name, .rank = worker->rank,
                .world_size = launch->world_size, .copies = launch->copies, .fingerprint = "",
                .launch_id = launch_id, .fresh = launch->fresh, .timeout_ms = plan.job_timeout_ms,
                .has_answers_stopping = true, .answers_stopping = true,
                .resume = worker->joined ? &worker->resume : NULL);
    client_call(&worker->client, REQUEST(JOIN, join, &join), PB__REPLY__BODY_JOINED, then);
}

void worker_note_joined(struct worker *worker, const Pb__Joined *joined)
{
    text_copy(worker->session.text, sizeof worker->session.text,
              strrchr(joined->work_prefix, '/') + 1);
    if (!worker->joined)
        worker->resume = *joined->resume;
    worker->joined = true;
}

static void rejoined(struct client *client, const Pb__Reply *reply)
{
    struct worker *worker = worker_of(client);
    if (failure_of(reply)) {
        client_hang_up(client);
        client->may_return = true;
    } else {
        worker_note_joined(worker, reply->joined);
    }
    worker->rejoining = false;
}

static void greeted_again(struct client *client, const Pb__Reply *reply)
{
    if (failure_of(reply))
        rejoined(client, reply);
    else
        worker_join(worker_of(client), rejoined);
}

void worker_send_heartbeat(struct worker *worker)
{
    Pb__Heartbeat heartbeat =
        MESSAGE(heartbeat, .calls = worker->step, .has_awaited_ticket = worker->is_waiting,
                .awaited_ticket = MOST_STEPS);
    client_tell(&worker->client, REQUEST(HEARTBEAT, heartbeat, &heartbeat));
}

static void beat(void *subject)
{
    struct worker *worker = subject;
    struct client *client = &worker->client;
    if (client->ended)
        return;
    worker_send_heartbeat(worker);
    if (!client->socket && client->may_return && worker->joined) {
        worker->rejoining = true;
        client_connect(client, greeted_again);
    } else if (!client->then) {
        voter_tend(worker);
    }
    int64_t rest_ms = client->socket ? plan.failure_timeout_ms / BEATS_PER_TIMEOUT : TRY_AGAIN_MS;
    agenda_add(now_ms() + rest_ms, &client->awake_ms, beat, worker);
}

static void hear_save_result(struct worker *worker, const Pb__SaveResult *settled)
{
    answers_see_save_result(worker, settled);
    if (settled->has_ticket)
        worker->unsettled &= ~(1U << (settled->ticket - 1));
    if (settled->failure)
        worker_survives(worker, settled->failure->code);
}

static void hear_stopping(struct worker *worker, const Pb__Stopping *stopping)
{
    worker->daemon_is_stopping = true;
    worker->is_awaited = stopping->is_awaited;
    Pb__Heartbeat ready = MESSAGE(heartbeat, .calls = worker->step, .has_is_ready_for_stop = true,
                                  .is_ready_for_stop = true);
    if (!worker->is_saving)
        client_tell(&worker->client, REQUEST(HEARTBEAT, heartbeat, &ready));
}

static void hear(struct client *client, const Pb__Reply *notice)
{
    struct worker *worker = worker_of(client);
    switch (notice->body_case) {
    case PB__REPLY__BODY_SAVE_RESULT:
        hear_save_result(worker, notice->save_result);
        break;
    case PB__REPLY__BODY_STOPPING:
        hear_stopping(worker, notice->stopping);
        break;
    case PB__REPLY__BODY_RESUME:
        worker->resume = *notice->resume;
        break;
    case PB__REPLY__BODY_WARNING:
        worker->was_warned = true;
        break;
    default:
        voter_hear(worker, notice);
    }
}

/* The next daemon knows nothing of our slots, our directories or our saves in flight. */
static void lose(struct client *client)
{
    struct worker *worker = worker_of(client);
    if (!worker->rejoining)
        worker->cut_off_ms = now_ms();
    if (worker->unsettled && !worker->error)
        worker->error = ERROR_UNAVAILABLE;
    worker->unsettled = 0;
    worker->daemon_is_stopping = false;
    worker->is_spoilt = true;
    worker->held = NULL;
    memset(worker->slots, 0, sizeof worker->slots);
}

struct worker *worker_start(struct launch *launch, uint32_t rank, struct host *host)
{
    struct worker *worker = memory_new(struct worker);
    *worker = (struct worker){
        .client = {.host = host,
                   .uid = USER_UID,
                   .timeout_ms = plan.job_timeout_ms,
                   .hear = hear,
                   .lose = lose},
        .launch = launch,
        .rank = rank,
    };
    text_format(worker->client.name, sizeof worker->client.name, "%s%zu.%u",
                launch->job_model->job.name, launch->serial, rank);
    client_begin(&worker->client);
    worker_go_on(worker, chance_between(0, SKEW_MS), program_begin);
    agenda_add(now_ms() + SKEW_MS, &worker->client.awake_ms, beat, worker);
    return worker;
}

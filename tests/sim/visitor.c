#include "tests/sim/visitor.h"

#include "common/scope.h"
#include "common/text.h"
#include "tests/sim/agenda.h"
#include "tests/sim/answers.h"
#include "tests/sim/chance.h"

enum {
    VISIT_EVERY_MS = 1200,
    WAIT_MS = 2000,
    /* In failure time-outs: more than the daemon allows an rpc. */
    PATIENCE = 15,
};

struct visitor {
    struct client client;
    void (*ask)(struct visitor *visitor);
    struct job_model *job_model;
    Pb__Selection selection;
    Pb__Choice choice;
    const struct saved *held;
    uint32_t shard;
    bool *succeeded;         /* may be NULL */
    unsigned *open_requests; /* the model's count of those like this one, or NULL */
};

static struct visitor *visitor_of(struct client *client)
{
    return container_of(client, struct visitor, client);
}

/* A request that has failed for some passing reason may take effect all the same. */
static void go(struct client *client, const Pb__Reply *reply)
{
    enum error_code code = failure_of(reply);
    if (visitor_of(client)->open_requests && (!code || code == ERROR_BUSY || code == ERROR_INVALID))
        --*visitor_of(client)->open_requests;
    if (visitor_of(client)->succeeded)
        *visitor_of(client)->succeeded = !code;
    client_end(client);
}

static void interrupt(void *client)
{
    client_end(client);
}

static void shard_opened(struct client *client, const Pb__Reply *reply)
{
    const struct visitor *reader = visitor_of(client);
    answers_see_shard(client, reader->held, reader->shard, reply);
    answers_let_go(client, reader->held);
    Pb__Release release = MESSAGE(release, .id = reader->held->ref.id);
    client_call(client, REQUEST(RELEASE, release, &release), PB__REPLY__BODY_DONE, go);
}

static void open_shard(void *subject)
{
    struct visitor *reader = subject;
    reader->shard = chance_below(reader->held->launch->world_size);
    Pb__OpenShard open = MESSAGE(open_shard, .id = reader->held->ref.id, .rank = reader->shard);
    client_call(&reader->client, REQUEST(OPEN_SHARD, open_shard, &open), PB__REPLY__BODY_SHARD,
                shard_opened);
}

static void was_given(struct client *client, const Pb__Reply *reply)
{
    struct visitor *reader = visitor_of(client);
    reader->held = answers_see_read(client, reader->job_model, &reader->choice, reply);
    if (reader->held)
        agenda_add(now_ms() + chance_between(0, WAIT_MS), NULL, open_shard, reader);
    else
        client_end(client);
}

/* One of the last few, or NULL. */
static struct saved *any_saved(const struct job_model *job_model)
{
    size_t back = 1 + chance_below(3);
    return back <= job_model->saved_count ? job_model->saved[job_model->saved_count - back] : NULL;
}

static void read_checkpoint(struct visitor *reader)
{
    Pb__Choice *choice = &reader->choice;
    const struct saved *saved = any_saved(reader->job_model);
    *choice = (Pb__Choice)MESSAGE(choice, .series = chance_one_in(4) ? BEST_SERIES : BACKUP_SERIES);
    if (saved && chance_one_in(2)) {
        choice->which_case = chance_one_in(4) ? PB__CHOICE__WHICH_ID : PB__CHOICE__WHICH_AFTER;
        choice->after = saved->ref.id;
    } else if (chance_one_in(4)) {
        choice->which_case = PB__CHOICE__WHICH_BEST;
        static Pb__Empty best = PB__EMPTY__INIT;
        choice->best = &best;
    }
    Pb__Read read = MESSAGE(read, .selection = &reader->selection, .choice = choice,
                            .wait_ms = chance_one_in(2) ? WAIT_MS : 0);
    read.peek = chance_one_in(8);
    client_call(&reader->client, REQUEST(READ, read, &read), PB__REPLY__BODY_RESTORED,
                read.peek ? go : was_given);
}

/* The members of a oneof share their storage. */
static void ask_about_job(struct visitor *visitor, Pb__Request__BodyCase kind)
{
    Pb__Request request = MESSAGE(request, .body_case = kind, .verify = &visitor->selection);
    client_call(&visitor->client, &request, PB__REPLY__BODY_DONE, go);
}

static struct saved *select_any_saved(struct visitor *visitor)
{
    struct saved *saved = any_saved(visitor->job_model);
    visitor->selection.has_id = true;
    visitor->selection.id = saved ? saved->ref.id : UINT32_MAX;
    return saved;
}

static void look(struct visitor *visitor)
{
    struct client *client = &visitor->client;
    static const Pb__Request__BodyCase listings[] = {
        PB__REQUEST__BODY_LIST_JOBS,     PB__REQUEST__BODY_LIST_CHECKPOINTS,
        PB__REQUEST__BODY_DESCRIBE_JOBS, PB__REQUEST__BODY_LIST_USAGE,
        PB__REQUEST__BODY_REPORT_JOBS,   PB__REQUEST__BODY_LIST_CLUSTER_USAGE};
    if (client->host->daemon) {
        struct stats stats = core_stats(client->host->daemon->core);
        core_list_jobs(client->host->daemon->core, &stats);
        stats_clear(&stats);
    }
    if (chance_one_in(6))
        client_call(client, REQUEST(STATUS, status, EMPTY_MESSAGE), PB__REPLY__BODY_STATUS, go);
    else if (chance_one_in(5))
        client_call(client, REQUEST(LIST_NODES, list_nodes, EMPTY_MESSAGE), PB__REPLY__BODY_DONE,
                    go);
    else
        ask_about_job(visitor, listings[chance_below(COUNT_OF(listings))]);
}

static void verify(struct visitor *visitor)
{
    ask_about_job(visitor, PB__REQUEST__BODY_VERIFY);
}

static void pin(struct visitor *visitor)
{
    select_any_saved(visitor);
    ask_about_job(visitor, chance_one_in(3) ? PB__REQUEST__BODY_UNPIN : PB__REQUEST__BODY_PIN);
}

static void remove_one(struct visitor *visitor)
{
    struct saved *saved = select_any_saved(visitor);
    if (saved)
        saved->may_be_removed = true;
    ask_about_job(visitor, PB__REQUEST__BODY_REMOVE);
}

static void purge(struct visitor *visitor)
{
    ++*(visitor->open_requests = &visitor->job_model->purges);
    ask_about_job(visitor, chance_one_in(3) ? PB__REQUEST__BODY_REMOVE : PB__REQUEST__BODY_PURGE);
}

static void roll_back(struct visitor *visitor)
{
    select_any_saved(visitor);
    ++*(visitor->open_requests = &visitor->job_model->rollbacks);
    ask_about_job(visitor, PB__REQUEST__BODY_ROLL_BACK);
}

static void save_request(struct visitor *visitor)
{
    Pb__SaveRequest save_request = MESSAGE(save_request, .selection = &visitor->selection,
                                           .stop = chance_one_in(3), .wait_ms = WAIT_MS);
    client_call(&visitor->client, REQUEST(SAVE_REQUEST, save_request, &save_request),
                PB__REPLY__BODY_REQUESTED_SAVE, go);
}

/* A drain that is stuck waits for half an hour, and the operator does not. */
static void drain(struct visitor *visitor)
{
    struct host *host = host_any();
    Pb__Drain drain = MESSAGE(drain, .node = host->name, .mode = PB__NODE_MODE__DRAINING);
    if (!host->daemon || chance_one_in(8))
        drain.mode = PB__NODE_MODE__GONE;
    else if (host->disk->mode == PB__NODE_MODE__DRAINING)
        drain.mode = PB__NODE_MODE__ACTIVE;
    agenda_add(now_ms() + 2 * WAIT_MS, NULL, interrupt, &visitor->client);
    client_call(&visitor->client, REQUEST(DRAIN, drain, &drain), PB__REPLY__BODY_DONE, go);
}

static void rebuild(struct visitor *visitor)
{
    visitor->client.host->was_asked_to_rebuild = true;
    client_call(&visitor->client, REQUEST(REBUILD, rebuild, EMPTY_MESSAGE), PB__REPLY__BODY_DONE,
                go);
}

static void hear(struct client *client, const Pb__Reply *notice)
{
    if (notice->body_case == PB__REPLY__BODY_CHECKPOINT_ROW)
        answers_see_checkpoint(client, visitor_of(client)->job_model,
                               notice->checkpoint_row->checkpoint);
}

static void greeted(struct client *client, const Pb__Reply *reply)
{
    if (failure_of(reply))
        client_end(client);
    else
        visitor_of(client)->ask(visitor_of(client));
}

static struct visitor *send_visitor(struct job_model *job_model,
                                    void (*ask)(struct visitor *visitor))
{
    static unsigned serial;
    struct visitor *visitor = memory_new(struct visitor);
    *visitor = (struct visitor){
        .client = {.host = host_any(),
                   .timeout_ms = PATIENCE * plan.failure_timeout_ms,
                   .hear = hear},
        .ask = ask,
        .job_model = job_model,
        .selection =
            MESSAGE(selection, .has_uid = true, .uid = USER_UID, .job = job_model->job.name),
    };
    text_format(visitor->client.name, sizeof visitor->client.name, "visitor%u", ++serial);
    client_begin(&visitor->client);
    client_connect(&visitor->client, greeted);
    return visitor;
}

void visitor_verify(struct job_model *job_model)
{
    send_visitor(job_model, verify);
}

void visitor_rebuild(bool *succeeded)
{
    send_visitor(job_model_at(0), rebuild)->succeeded = succeeded;
}

static struct kind {
    void (*ask)(struct visitor *visitor);
    uint32_t odds; /* one run in so many has them */
    int64_t until_ms;
} kinds[] = {{read_checkpoint, 2}, {look, 4},       {verify, 6},       {pin, 8},   {remove_one, 12},
             {purge, 12},          {roll_back, 10}, {save_request, 6}, {drain, 4}, {rebuild, 10}};

static void visit(void *subject)
{
    const struct kind *kind = subject;
    if (now_ms() >= kind->until_ms)
        return;
    struct visitor *visitor = send_visitor(job_model_at(chance_below(plan.job_count)), kind->ask);
    if (chance_one_in(8))
        agenda_add(now_ms() + chance_between(0, 100), NULL, interrupt, &visitor->client);
    agenda_add(now_ms() + chance_between(0, 2 * VISIT_EVERY_MS), NULL, visit, subject);
}

void visitors_begin(int64_t until_ms)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        kinds[i].until_ms = until_ms;
        if (chance_one_in(kinds[i].odds))
            agenda_add(now_ms() + chance_between(0, 2 * VISIT_EVERY_MS), NULL, visit, &kinds[i]);
    }
}

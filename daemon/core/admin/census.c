#include "daemon/core/admin/census.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/goodput.h"
#include "daemon/model/ledger.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"

enum {
    /* Half of LIMIT_LISTINGS, so that a user's own reads still get through. */
    READS_AT_ONCE = 4
};

struct waiter {
    struct list link;
    bool *progressed;
    completion *done;
    void *owner;
};

static void clear_job(struct counted_job *job)
{
    free(job->key);
    free(job->name);
    free(job->problem);
    free(job->holders);
    for (size_t i = 0; i < job->blame_count; i++)
        free(job->blames[i].node);
    free(job->blames);
}

static void clear_jobs(struct census *census)
{
    for (size_t i = 0; i < census->count; i++)
        clear_job(&census->jobs[i]);
    free(census->jobs);
}

void census_free(struct census *census)
{
    if (census)
        clear_jobs(census);
    free(census);
}

static int compare_with_holder(const void *node, const void *holder)
{
    return COMPARE(*(const uint64_t *)node, ((const struct held_parts *)holder)->node);
}

static void count_commit(struct counted_job *job, const Pb__CommitRecord *commit)
{
    for (size_t i = 0; i < commit->n_holdings; i++) {
        const Pb__Holding *holding = commit->holdings[i];
        struct held_parts *held = memory_require(bsearch(
            &holding->node, job->holders, job->holder_count, sizeof *held, compare_with_holder));
        held->all += holding->n_parts;
        if (commit->condition != PB__CONDITION__GOOD)
            continue;
        held->good += holding->n_parts;
        held->most_copies = commit->copies > held->most_copies ? commit->copies : held->most_copies;
    }
}

static void count_failures(struct counted_job *job, const Pb__LaunchCost *cost)
{
    if (cost->node)
        array_append(job->blames, job->blame_count,
                     ((struct blame){memory_copy_text(cost->node), cost->ended_ms, cost->failures,
                                     cost->repeats}));
}

static void count_job(struct counted_job *job, const struct ledger *ledger)
{
    job->name = memory_copy_text(ledger->record->name);
    job->revision = ledger->revision;
    job->holder_count = ledger->holders.count;
    job->holders = memory_zeroed(job->holder_count, sizeof *job->holders);
    for (size_t i = 0; i < job->holder_count; i++)
        job->holders[i].node = ledger->holders.items[i].node;
    for (size_t i = 0; i < ledger->count; i++)
        count_commit(job, ledger->commits[i]);
    for (size_t i = 0; i < ledger->record->n_costs; i++)
        count_failures(job, ledger->record->costs[i]);
    for (size_t i = 0; i < ledger->record->n_launches; i++) {
        Pb__LaunchCost cost = goodput_of_launch(ledger->record, i, NULL);
        count_failures(job, &cost);
    }
}

static void read_next(struct core *core, struct census *census);

static void job_read(struct core *core, struct query *query)
{
    struct census *census = core->census;
    struct counted_job *job = query->owner;
    SCOPED(ledger_clear) struct ledger ledger = {0};
    struct error problem;
    if (!ledger_load(&ledger, query, &problem))
        job->problem = memory_copy_text(problem.text);
    else if (ledger.record)
        count_job(job, &ledger);
    list_each (struct waiter, waiter, &census->served, link)
        *waiter->progressed = true;
    list_each (struct waiter, waiter, &census->waiting, link)
        *waiter->progressed = true;
    if (!query->error.code)
        read_next(core, census);
    fanout_finish(core, &census->reads, &query->error);
}

static void read_next(struct core *core, struct census *census)
{
    while (census->next < census->count && census->jobs[census->next].name)
        census->next++;
    if (census->next == census->count)
        return;
    struct counted_job *job = &census->jobs[census->next++];
    fanout_add(&census->reads);
    emit_query(core, ledger_query_by_key(census->catalog, job->key), job_read, job);
}

/* Keeps the counts of those that are as they were. */
static void renew_jobs(struct census *census, const struct query *query)
{
    struct counted_job *jobs = memory_zeroed(query->row_count, sizeof *jobs);
    size_t old = query->catalog == census->catalog ? 0 : census->count;
    for (size_t i = 0; i < query->row_count; i++) {
        const struct row *row = &query->rows[i];
        while (old < census->count && strcmp(census->jobs[old].key, row->key) < 0)
            old++;
        struct counted_job *known = old < census->count ? &census->jobs[old] : NULL;
        if (known && known->name && known->revision == row->revision &&
            strcmp(known->key, row->key) == 0) {
            jobs[i] = *known;
            census->jobs[old++] = (struct counted_job){0};
        } else {
            jobs[i].key = memory_copy_text(row->key);
        }
    }
    clear_jobs(census);
    census->jobs = jobs;
    census->count = query->row_count;
    census->catalog = query->catalog;
}

static void listed(struct core *core, struct query *query)
{
    struct census *census = query->owner;
    if (!query->error.code) {
        renew_jobs(census, query);
        census->next = 0;
        for (int i = 0; i < READS_AT_ONCE; i++)
            read_next(core, census);
    }
    fanout_finish(core, &census->reads, &query->error);
}

static void begin(struct core *core, struct census *census);

/* Each waiter stays listed during its call, so that one which asks again only joins the next. */
static void finish(struct core *core, void *owner, const struct error *error)
{
    struct census *census = owner;
    list_each (struct waiter, waiter, &census->served, link) {
        waiter->done(core, waiter->owner, error);
        list_remove(&waiter->link);
        free(waiter);
    }
    if (!list_is_empty(&census->waiting))
        begin(core, census);
}

static void begin(struct core *core, struct census *census)
{
    list_each (struct waiter, waiter, &census->waiting, link) {
        list_remove(&waiter->link);
        list_append(&census->served, &waiter->link);
    }
    fanout_begin(&census->reads, finish, census);
    emit_query(core, ledger_query_revisions(core->membership->catalog), listed, census);
}

void census_take(struct core *core, bool *progressed, completion *done, void *owner)
{
    if (!core->census) {
        core->census = memory_new(struct census);
        list_init(&core->census->waiting);
        list_init(&core->census->served);
    }
    struct waiter *waiter = memory_new(struct waiter);
    *waiter = (struct waiter){.progressed = progressed, .done = done, .owner = owner};
    list_append(&core->census->waiting, &waiter->link);
    if (list_is_empty(&core->census->served))
        begin(core, core->census);
}

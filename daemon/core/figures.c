#include "daemon/core/cluster/enrolment.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/node/crew.h"

static void count_workers(const struct core *core, struct figures *figures)
{
    list_each (struct crew, crew, &core->crews, in_core) {
        uint32_t workers = 0;
        list_each (struct session, worker, &crew->sessions, in_crew)
            workers += worker->state == SESSION_ADMITTED || worker->state == SESSION_WORKING;
        figures->workers += workers;
        figures->running_jobs += workers > 0;
        figures->saves_in_flight += (uint32_t)list_length(&crew->batches);
    }
}

static void count_nodes(const struct roster *roster, struct figures *figures)
{
    for (size_t i = 0; i < roster->count; i++) {
        const struct peer *peer = roster->ring[i];
        if (peer->record->duty != PB__DUTY__GONE)
            ++*(peer->down ? &figures->nodes_down : &figures->nodes_up);
    }
}

struct figures core_figures(const struct core *core)
{
    struct figures figures = {
        .counters = core->counters,
        .problem = core->roster->trouble,
        .stopping = core->stopping,
        .started_ms = core->started.unix_ms,
        .connections = (uint32_t)core->connection_count,
        .snapshot_bytes = core->snapshot_bytes,
        .snapshot_budget_bytes = core->settings.tuning.snapshot_budget_bytes,
    };
    enrolment_trust(core, &figures.problem);
    count_workers(core, &figures);
    count_nodes(core->roster, &figures);
    return figures;
}

void figures_clear(struct figures *figures)
{
    for (size_t i = 0; i < figures->job_count; i++)
        free(figures->jobs[i].name);
    free(figures->jobs);
    free(figures->users);
    *figures = (struct figures){0};
}

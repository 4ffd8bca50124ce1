#include "tests/sim/plan.h"

#include <inttypes.h>

#include "tests/sim/chance.h"
#include "tests/sim/trace.h"

struct plan plan;

/* Mostly quick, and in some runs slow, so that each of the others gets to overtake it. */
static int64_t draw_pace(int64_t quick_ms, int64_t slow_ms)
{
    return chance_between(1, chance_one_in(3) ? slow_ms : quick_ms);
}

void plan_draw(void)
{
    plan.host_count = 1 + chance_below(MOST_HOSTS);
    plan.job_count = chance_one_in(5) ? MOST_JOBS : 1;
    plan.has_archive = chance_one_in(4);
    plan.volatile_hosts = chance_one_in(6) ? chance_below(1U << plan.host_count) : 0;
    plan.has_domains = chance_one_in(3);
    plan.failure_timeout_ms = chance_between(1000, 1500);
    plan.job_timeout_ms = chance_between(2000, 5000);
    plan.tuning.repair_after_ms = chance_between(2000, 6000);
    plan.tuning.stop_timeout_ms = chance_between(3000, 20000);
    plan.tuning.archive_keep = 1 + chance_below(2);
    if (plan.failure_timeout_ms % 4 == 0)
        plan.tuning.archive_keep = ARCHIVE_KEEP_ALL;
    plan.tuning.snapshot_budget_bytes =
        (chance_one_in(3) ? 2 + chance_below(4) : 64) * UINT64_C(65536);
    /* Jobs here keep few checkpoints, and would otherwise always write their whole index. */
    plan.entries_per_change = plan.job_timeout_ms % 4 != 0;
    if (chance_one_in(3))
        plan.tuning.scrub_every_ms = chance_between(1000, 8000);
    if (chance_one_in(2))
        plan.tuning.stall_after_ms = chance_between(1000, 3000);
    plan.tuning.keep_in_memory_ms = chance_one_in(8) ? 0 : chance_between(500, 10000);
    plan.tuning.keep_finished_ms = chance_between(500, 20000);
    if (chance_one_in(8))
        plan.tuning.expire_after_ms = chance_between(500, 3000);
    if (chance_one_in(10))
        plan.tuning.quota.disk_bytes = (uint64_t)chance_between(2, 20) * PART_BYTES;
    /* Clocks order nothing, but expiry takes them to be about right. */
    plan.clock_error_ms = plan.tuning.expire_after_ms ? 0 : 60 * 60 * 1000;
    plan.message_ms = draw_pace(4, 40);
    plan.task_ms = draw_pace(10, 80);
    plan.query_ms = draw_pace(4, 40);
    plan.step_ms = chance_between(50, 700);
    plan.storm_ms = chance_between(4000, 12000);
    trace("plan",
          "%zu nodes, %zu jobs, %s archive; time-outs of %" PRId64 " ms for failures, %" PRId64
          " for jobs and %" PRId64 " for repairs",
          plan.host_count, plan.job_count, plan.has_archive ? "an" : "no", plan.failure_timeout_ms,
          plan.job_timeout_ms, plan.tuning.repair_after_ms);
}

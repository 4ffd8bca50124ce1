#include "daemon/core/coordinator/barrier.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/text.h"
#include "daemon/base/bitset.h"
#include "daemon/core/coordinator/attempt.h"
#include "daemon/core/state/state.h"
#include "proto/limits.h"

enum {
    NAMES_SHOWN = 4
};

struct barrier barrier_make(size_t size)
{
    return (struct barrier){.present = bitset_make(size), .timeout_ms = INT64_MAX};
}

void barrier_clear(struct barrier *barrier)
{
    bitset_clear(&barrier->present);
}

bool barrier_add_rank(struct core *core, struct barrier *barrier, const struct attempt *attempt,
                      uint32_t rank)
{
    barrier->since_ms = core->now.steady_ms;
    if (attempt->ranks[rank].timeout_ms < barrier->timeout_ms)
        barrier->timeout_ms = attempt->ranks[rank].timeout_ms;
    return bitset_add(&barrier->present, rank);
}

struct barrier barrier_of_members(struct core *core, const struct attempt *attempt,
                                  const struct barrier *ranks)
{
    struct barrier barrier = barrier_make(attempt->member_count);
    barrier.since_ms = core->now.steady_ms;
    barrier.timeout_ms = ranks->timeout_ms;
    for (size_t i = 0; i < attempt->member_count; i++)
        if (attempt->members[i]->lost)
            bitset_add(&barrier.present, i);
    return barrier;
}

bool barrier_add_member(struct core *core, struct barrier *barrier, const struct attempt *attempt,
                        uint64_t node)
{
    size_t member = attempt_member_index(attempt, node);
    if (member >= barrier->present.capacity || !bitset_add(&barrier->present, member))
        return false;
    barrier->since_ms = core->now.steady_ms;
    return true;
}

struct rank_text rank_describe(const struct attempt *attempt, uint32_t rank)
{
    const struct rank *known = &attempt->ranks[rank];
    struct rank_text out;
    text_format(out.text, sizeof out.text, "rank %" PRIu32, rank);
    if (known->pid)
        text_append(out.text, sizeof out.text, " (pid %" PRIu32 " on node %s%s)", known->pid,
                    attempt->members[known->member]->name,
                    known->presence == PB__PRESENCE__STATE__SILENT ? ", silent" : "");
    return out;
}

static struct rank_text describe_member(const struct attempt *attempt, uint32_t member)
{
    struct rank_text out;
    text_format(out.text, sizeof out.text, "node %s", attempt->members[member]->name);
    return out;
}

static bool time_out(const struct barrier *barrier, const struct attempt *attempt,
                     struct rank_text (*describe)(const struct attempt *, uint32_t),
                     const char *task, struct error *error)
{
    char names[LIMIT_TEXT_BYTES] = "";
    size_t absent = barrier->present.capacity - barrier->present.count;
    size_t named = 0;
    for (uint32_t i = 0; named < absent && named < NAMES_SHOWN; i++)
        if (!bitset_has(&barrier->present, i))
            text_append(names, sizeof names, "%s%s", named++ ? ", " : "",
                        describe(attempt, i).text);
    if (named < absent)
        text_append(names, sizeof names, " and %zu more", absent - named);
    return fail(error, ERROR_TIMEOUT, "waited %g s for %s to %s",
                (double)barrier->timeout_ms / 1000, names, task);
}

bool ranks_may_come_back(const struct core *core, const struct attempt *attempt,
                         const struct bitset *excused, struct error *error)
{

    for (uint32_t i = 0; attempt->away && i < attempt->join->world_size; i++) {
        const struct rank *rank = &attempt->ranks[i];
        if (rank->presence == PB__PRESENCE__STATE__AWAY && !bitset_has(excused, i) &&
            core->now.steady_ms - rank->since_ms >= core->settings.failure_timeout_ms)
            return fail(error, ERROR_PEER_LOST,
                        "%s is out of reach; if its node is dead, launch the job again",
                        rank_describe(attempt, i).text);
    }
    return true;
}

bool barrier_awaits_ranks(const struct core *core, const struct barrier *barrier,
                          const struct attempt *attempt, const char *task, struct error *error)
{
    return ranks_may_come_back(core, attempt, &barrier->present, error) &&
           (core->now.steady_ms - barrier->since_ms < barrier->timeout_ms ||
            time_out(barrier, attempt, rank_describe, task, error));
}

bool barrier_awaits_members(const struct core *core, const struct barrier *barrier,
                            const struct attempt *attempt, const char *task, struct error *error)
{
    /* Reports of progress come a tick apart, which must not count against a short timeout. */
    return core->now.steady_ms - barrier->since_ms < barrier->timeout_ms ||
           core->now.steady_ms - attempt->disk_progressed_ms < barrier->timeout_ms + TICK_MS ||
           time_out(barrier, attempt, describe_member, task, error);
}

#include "daemon/core/coordinator/attempt.h"

#include <inttypes.h>
#include <string.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/memory.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/announce.h"
#include "daemon/core/state/state.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "proto/limits.h"
#include "proto/protocol.h"

enum {
    DEFAULT_COPIES = 2
};

/*
 * FORMING -> (CLEARING) -> RUNNING -> (YIELDING) -> FENCED
 *    |           |
 *    +-----------+-> FAILED
 */
static const struct state_rule rules[] = {
    [ATTEMPT_FORMING] = {"attempt forming",
                         STATE(ATTEMPT_CLEARING) | STATE(ATTEMPT_RUNNING) | STATE(ATTEMPT_FAILED)},
    [ATTEMPT_CLEARING] = {"attempt clearing", STATE(ATTEMPT_RUNNING) | STATE(ATTEMPT_FAILED)},
    [ATTEMPT_RUNNING] = {"attempt running", STATE(ATTEMPT_YIELDING) | STATE(ATTEMPT_FENCED)},
    [ATTEMPT_YIELDING] = {"attempt yielding", STATE(ATTEMPT_FENCED)},
    [ATTEMPT_FENCED] = {"attempt fenced", 0},
    [ATTEMPT_FAILED] = {"attempt failed", 0},
};

void attempt_move(struct core *core, struct attempt *attempt, enum attempt_state state)
{
    attempt->state = state_move(core, &attempt->job, rules, attempt->state, state);
}

struct attempt *attempt_find(struct core *core, const struct job *job, uint64_t number)
{
    const struct list *attempts = job_table_find(&core->attempts_by_job, job);
    list_each (struct attempt, attempt, attempts, in_job)
        if (attempt->number == number)
            return attempt;
    return NULL;
}

void attempt_send(struct core *core, const struct attempt *attempt, uint64_t node,
                  Pb__Peer *message)
{
    emit_to_peer(core, node, &attempt->job, attempt->number, message);
}

void attempt_broadcast(struct core *core, const struct attempt *attempt, Pb__Peer *message)
{
    for (size_t i = 0; i < attempt->member_count; i++)
        if (!attempt->members[i]->lost)
            attempt_send(core, attempt, attempt->members[i]->node, message);
}

void attempt_announce(struct core *core, struct attempt *attempt)
{
    SCOPED(nodes_clear) struct nodes members = {0};
    for (size_t i = 0; i < attempt->member_count; i++)
        nodes_add(&members, attempt->members[i]->node);
    audience_extend(core, &attempt->job, &attempt->audience, &attempt->ledger, &members);
}

uint32_t attempt_copies(const struct attempt *attempt)
{
    return attempt->join->copies ? attempt->join->copies : DEFAULT_COPIES;
}

size_t attempt_member_index(const struct attempt *attempt, uint64_t node)
{
    const struct member *member = map_get_number(&attempt->members_by_node, node);
    return member ? member->index : attempt->member_count;
}

void attempt_add_member(struct attempt *attempt, uint64_t node, const char *name)
{
    struct member *member = memory_new(struct member);
    *member = (struct member){
        .index = attempt->member_count, .node = node, .name = memory_copy_text(name)};
    array_append(attempt->members, attempt->member_count, member);
    map_put_number(&attempt->members_by_node, node, member);
}

bool attempt_has_rank(const struct attempt *attempt, uint32_t rank)
{
    return bitset_has(&attempt->joined.present, rank);
}

bool attempt_is_superseded(const struct attempt *attempt)
{
    return attempt->state == ATTEMPT_YIELDING || attempt->state == ATTEMPT_FENCED;
}

bool attempt_accepts_save(const struct attempt *attempt, const Pb__SaveKey *key,
                          struct error *error)
{
    Pb__SaveRefusals save_refusals = SAVE_REFUSALS(attempt);
    message_to_error(save_refusal_for(&save_refusals, key), error);
    return !error->code;
}

void attempt_publish_save_refusals(struct core *core, const struct attempt *attempt)
{
    Pb__SaveRefusals save_refusals = SAVE_REFUSALS(attempt);
    attempt_broadcast(core, attempt, PEER(SAVE_REFUSALS, save_refusals, &save_refusals));
}

void attempt_refuse_saves(struct core *core, struct attempt *attempt, const struct error *refusal)
{
    if (attempt_is_superseded(attempt))
        return;
    attempt->refusal = refusal ? *refusal : (struct error){0};
    attempt_publish_save_refusals(core, attempt);
}

static void set_unrestored_error(struct error *error)
{
    error_set(error, ERROR_INVALID,
              "this job has a backup that was not restored; restore it before saving, or join "
              "with fresh=True to start over");
}

bool attempt_accepts_series(const struct attempt *attempt, const char *series, struct error *error)
{
    if (!attempt->has_unrestored_stage || strcmp(series, BACKUP_SERIES) != 0)
        return true;
    set_unrestored_error(error);
    return false;
}

void attempt_demand_restore(struct core *core, struct attempt *attempt, bool demanded)
{
    struct error unrestored;
    set_unrestored_error(&unrestored);
    attempt->must_restore = demanded;
    attempt_refuse_saves(core, attempt, demanded ? &unrestored : NULL);
}

void attempt_set_fenced_error(const struct attempt *attempt, struct error *error)
{
    error_set(error, ERROR_FENCED,
              "attempt %" PRIu64 " was superseded by a newer launch or by an operator, and can "
              "change nothing more; let this worker exit",
              attempt->number);
}

void attempt_note_failure(struct core *core, struct attempt *attempt, const struct error *error)
{
    attempt->last_failure = *error;
    if (attempt->failure_count == LIMIT_PAST_FAILURES) {
        message_free(attempt->failures[0]);
        memmove(attempt->failures, attempt->failures + 1,
                --attempt->failure_count * sizeof(Pb__EventRow *));
    }
    attempt->failures[attempt->failure_count++] = message_copy(
        &(Pb__EventRow)MESSAGE(event_row, .at_ms = core->now.unix_ms, .kind = "failure",
                               .attempt = attempt->number, .cause = (char *)error->text));
}

#include "daemon/core/request_check.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/rules.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/replica/slot.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/event.h"
#include "daemon/model/message.h"
#include "proto/limits.h"
#include "proto/protocol.h"

bool request_check_hello(const struct session *session, const Pb__Request *request,
                         struct error *error)
{
    const Pb__Hello *hello = request->hello;
    if (hello->oldest_version > PROTOCOL_VERSION || hello->newest_version < PROTOCOL_VERSION)
        return fail(error, ERROR_MISMATCH,
                    "the client speaks protocol versions %" PRIu32 " to %" PRIu32
                    ", and this epochd speaks %d; upgrade the older of the two",
                    hello->oldest_version, hello->newest_version, PROTOCOL_VERSION);
    if (session->caller.kind == CALLER_CLUSTER_KEY && !hello->has_uid)
        return fail(error, ERROR_INVALID, "with the cluster key, a hello must name a uid");
    return true;
}

bool request_check_join(const struct session *session, const Pb__Request *request,
                        struct error *error)
{
    (void)session;
    const Pb__Join *join = request->join;
    if (join->timeout_ms < 1 || join->timeout_ms > LIMIT_TIMEOUT_SECONDS * INT64_C(1000))
        return fail(error, ERROR_INVALID, "the timeout must be from 1 ms to %d s",
                    LIMIT_TIMEOUT_SECONDS);
    return rules_check_job_name(join->job, error) &&
           rules_check_rank(join->rank, join->world_size, error) &&
           rules_check_launch(join->fingerprint, join->launch_id, error) &&
           rules_check_count(join->n_run_tags, LIMIT_RUN_TAGS, "launchers", error) &&
           (!join->scheduler_job || rules_check_text(join->scheduler_job, LIMIT_NAME_BYTES,
                                                     "the scheduler's job", error)) &&
           (!join->allocation ||
            rules_check_text(join->allocation, LIMIT_TOKEN_BYTES, "the allocation", error));
}

bool request_check_exit(const struct session *session, const Pb__Request *request,
                        struct error *error)
{
    (void)session;
    const Pb__Exit *exit = request->exit;
    return rules_check_job_name(exit->job, error) &&
           rules_check_rank(exit->rank, exit->world_size, error);
}

static bool check_identity(Pb__Trait *const *traits, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!rules_check_name(traits[i]->name, LIMIT_TRAIT_NAME_BYTES, "a trait's name", error) ||
            !rules_check_text(traits[i]->value, LIMIT_TRAIT_VALUE_BYTES, "a trait's value", error))
            return false;
    return rules_check_count(count, LIMIT_TRAITS, "traits", error);
}

static bool check_position(const Pb__Position *position, struct error *error)
{
    return (position->epoch == INITIAL_EPOCH && !position->has_step) ||
           rules_check_position(position->epoch, position->has_step, position->step, error);
}

static bool check_policy(const Pb__Policy *policy, struct error *error)
{
    if (policy &&
        (policy->flush_ms < 0 || policy->flush_ms > LIMIT_TIMEOUT_SECONDS * INT64_C(1000)))
        return fail(error, ERROR_INVALID, "flush_seconds must be from 0 to %d",
                    LIMIT_TIMEOUT_SECONDS);
    return !policy ||
           rules_check_text(policy->metric, LIMIT_NAME_BYTES, "the policy's metric", error);
}

static bool check_wait(int64_t wait_ms, struct error *error)
{
    return (wait_ms >= 0 && wait_ms <= LIMIT_TIMEOUT_SECONDS * INT64_C(1000)) ||
           fail(error, ERROR_INVALID, "a wait must be from 0 to %d s", LIMIT_TIMEOUT_SECONDS);
}

static bool check_slot(const struct session *session, const Pb__SlotContents *contents,
                       struct error *error)
{
    const struct slot *slot =
        contents->index < LIMIT_SLOTS_PER_WORKER ? session->slots[contents->index] : NULL;
    if (!slot || slot->busy)
        return fail(error, ERROR_INVALID, "slot %" PRIu32 " was not claimed", contents->index);
    if (contents->shard_offset % SLOT_ALIGNMENT != 0 || contents->shard_offset > slot->bytes ||
        contents->main_bytes > contents->shard_offset ||
        contents->shard_bytes > slot->bytes - contents->shard_offset)
        return fail(error, ERROR_INVALID, "the contents of a slot are misplaced");
    return true;
}

static bool check_contents(const struct session *session, const Pb__HandOver *save,
                           struct error *error)
{
    if (save->slot && (save->has_main_dir || save->has_shard_dir))
        return fail(error, ERROR_INVALID, "a save has a slot or directories, not both");
    bool has_main = save->slot ? save->slot->main_bytes > 0 : save->has_main_dir;
    if (session->rank == 0 && !has_main && !save->failure)
        return fail(error, ERROR_INVALID, "the chief's save lacks the chief's part");
    return !save->slot || check_slot(session, save->slot, error);
}

bool request_check_hand_over(const struct session *session, const Pb__Request *request,
                             struct error *error)
{
    const Pb__HandOver *save = request->hand_over;
    if (save->ticket <= session->last_ticket)
        return fail(error, ERROR_INVALID, "ticket %" PRIu64 " is out of order", save->ticket);
    if (!rules_check_count(session->saves_in_flight + 1, LIMIT_SAVES_IN_FLIGHT, "saves in flight",
                           error) ||
        !rules_check_count(save->n_metrics, LIMIT_METRICS, "metrics", error))
        return false;
    for (size_t i = 0; i < save->n_metrics; i++)
        if (!rules_check_metric_name(save->metrics[i]->name, error))
            return false;
    return check_position(save->position, error) && rules_check_saved_series(save->series, error) &&
           check_identity(save->identity, save->n_identity, error) &&
           check_policy(save->policy, error) &&
           rules_check_alone(save->alone, session->rank, error) &&
           check_contents(session, save, error);
}

bool request_check_restore(const struct session *session, const Pb__Request *request,
                           struct error *error)
{
    (void)session;
    const Pb__Restore *restore = request->restore;
    for (size_t i = 0; i < restore->n_shards; i++)
        if (!rules_check_rank(restore->shards[i], LIMIT_WORLD_SIZE, error))
            return false;
    return rules_check_count(restore->n_shards, LIMIT_NAMED_SHARDS, "named shards", error) &&
           rules_check_series_name(restore->choice->series, error) &&
           check_policy(restore->policy, error) &&
           check_identity(restore->identity, restore->n_identity, error);
}

bool request_check_proposal(const struct session *session, const Pb__Request *request,
                            struct error *error)
{
    (void)session;
    return rules_check_series_name(request->proposal->series, error);
}

bool request_check_promise(const struct session *session, const Pb__Request *request,
                           struct error *error)
{
    (void)session;
    return !request->promise->last ||
           rules_check_series_name(request->promise->last->series, error);
}

bool request_check_reject(const struct session *session, const Pb__Request *request,
                          struct error *error)
{
    (void)session;
    return rules_check_text(request->reject->reason, LIMIT_TEXT_BYTES, "the reason", error);
}

bool request_check_selection(const struct session *session, const Pb__Request *request,
                             struct error *error)
{
    (void)session;
    const Pb__Selection *selection = selection_of(request);
    return rules_check_job_name(selection->job, error) &&
           (!selection->series || rules_check_series_name(selection->series, error));
}

bool request_check_any_selection(const struct session *session, const Pb__Request *request,
                                 struct error *error)
{
    return !selection_of(request)->job || request_check_selection(session, request, error);
}

bool request_check_read(const struct session *session, const Pb__Request *request,
                        struct error *error)
{
    return request_check_selection(session, request, error) &&
           check_wait(request->read->wait_ms, error) &&
           rules_check_series_name(request->read->choice->series, error);
}

bool request_check_save_request(const struct session *session, const Pb__Request *request,
                                struct error *error)
{
    return request_check_selection(session, request, error) &&
           check_wait(request->save_request->wait_ms, error);
}

bool request_check_stall_report(const struct session *session, const Pb__Request *request,
                                struct error *error)
{
    return request_check_selection(session, request, error) &&
           check_wait(request->report_stall->idle_ms, error);
}

bool request_check_drain(const struct session *session, const Pb__Request *request,
                         struct error *error)
{
    (void)session;
    if ((unsigned)request->drain->mode > PB__NODE_MODE__GONE)
        return fail(error, ERROR_INVALID, "this epochd does not know that mode; upgrade it");
    return rules_check_name(request->drain->node, LIMIT_NAME_BYTES, "the node's name", error);
}

bool request_check_open_shard(const struct session *session, const Pb__Request *request,
                              struct error *error)
{
    const Pb__OpenShard *open = request->open_shard;
    if (open->held && (session->state != SESSION_UNJOINED || !open->job))
        return fail(error, ERROR_INVALID, "only a reader names what it holds, and with its job");
    return !open->held || (rules_check_job_name(open->job, error) &&
                           rules_check_rank(0, open->held->world_size, error));
}

/*
 * The way in for all that clients send. A frame is decoded and checked here, once; handlers trust
 * what they get. Our library never sends a frame that fails here, so one that does ends its
 * connection.
 */
#include <inttypes.h>

#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/core/admin/drain.h"
#include "daemon/core/admin/edit.h"
#include "daemon/core/admin/list_checkpoints.h"
#include "daemon/core/admin/list_jobs.h"
#include "daemon/core/admin/reader.h"
#include "daemon/core/admin/rebuild.h"
#include "daemon/core/admin/request_save.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/admin/status.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/node.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/admission.h"
#include "daemon/core/worker/checkpoint_access.h"
#include "daemon/core/worker/exit_report.h"
#include "daemon/core/worker/handover.h"
#include "daemon/core/worker/join.h"
#include "daemon/core/worker/local_collective.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/core/worker/session.h"
#include "daemon/core/worker/slots.h"
#include "daemon/model/event.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "proto/protocol.h"

static bool check_hello(const struct session *session, const Pb__Request *request,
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

static void welcome(struct core *core, struct session *session)
{
    const struct core_settings *settings = &core->settings;
    Pb__Welcome welcome = MESSAGE(
        welcome, .version = PROTOCOL_VERSION, .node = (char *)settings->node_name,
        .release = (char *)settings->release, .state_dir = (char *)settings->state_dir,
        .state_inode = settings->state_inode, .failure_timeout_ms = settings->failure_timeout_ms);
    if (session->caller.kind == CALLER_CLUSTER_KEY)
        session_act_as(core, session, session->request->hello->uid);
    if (session->caller.kind != CALLER_LOCAL)
        session->pid = session->request->hello->pid;
    session_move(core, session, SESSION_UNJOINED);
    session_reply(core, session, REPLY(WELCOME, welcome, &welcome));
}

static bool check_join(const struct session *session, const Pb__Request *request,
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
           (!join->allocation ||
            rules_check_text(join->allocation, LIMIT_TOKEN_BYTES, "the allocation", error));
}

static bool check_exit(const struct session *session, const Pb__Request *request,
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
        contents->index < LIMIT_SLOTS_PER_WORKER ? &session->slots[contents->index] : NULL;
    if (!slot || !slot->memory || slot->busy)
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

static bool check_hand_over(const struct session *session, const Pb__Request *request,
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

static bool check_restore(const struct session *session, const Pb__Request *request,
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

static bool check_proposal(const struct session *session, const Pb__Request *request,
                           struct error *error)
{
    (void)session;
    return rules_check_series_name(request->proposal->series, error);
}

static bool check_promise(const struct session *session, const Pb__Request *request,
                          struct error *error)
{
    (void)session;
    return !request->promise->last ||
           rules_check_series_name(request->promise->last->series, error);
}

static bool check_reject(const struct session *session, const Pb__Request *request,
                         struct error *error)
{
    (void)session;
    return rules_check_text(request->reject->reason, LIMIT_TEXT_BYTES, "the reason", error);
}

static bool check_selection(const struct session *session, const Pb__Request *request,
                            struct error *error)
{
    (void)session;
    const Pb__Selection *selection = selection_of(request);
    return rules_check_job_name(selection->job, error) &&
           (!selection->series || rules_check_series_name(selection->series, error));
}

static bool check_any_selection(const struct session *session, const Pb__Request *request,
                                struct error *error)
{
    return !selection_of(request)->job || check_selection(session, request, error);
}

static bool check_read(const struct session *session, const Pb__Request *request,
                       struct error *error)
{
    return check_selection(session, request, error) && check_wait(request->read->wait_ms, error) &&
           rules_check_series_name(request->read->choice->series, error);
}

static bool check_save_request(const struct session *session, const Pb__Request *request,
                               struct error *error)
{
    return check_selection(session, request, error) &&
           check_wait(request->save_request->wait_ms, error);
}

static bool check_drain(const struct session *session, const Pb__Request *request,
                        struct error *error)
{
    (void)session;
    if ((unsigned)request->drain->mode > PB__NODE_MODE__GONE)
        return fail(error, ERROR_INVALID, "this epochd does not know that mode; upgrade it");
    return rules_check_name(request->drain->node, LIMIT_NAME_BYTES, "the node's name", error);
}

struct handler {
    unsigned states; /* a union of STATE() */
    enum prerequisite prerequisite;
    bool (*check)(const struct session *session, const Pb__Request *request, struct error *error);
    void (*serve)(struct core *core, struct session *session); /* NULL if it gets no reply */
};

#define BODY(kind) [PB__REQUEST__BODY_##kind]
#define UNJOINED STATE(SESSION_UNJOINED)
#define WORKER STATE(SESSION_WORKING)
#define GREETED (~STATE(SESSION_GREETING))

static const struct handler handlers[] = {
    BODY(HELLO) = {STATE(SESSION_GREETING), REQUIRES_NOTHING, check_hello, welcome},
    BODY(HEARTBEAT) = {GREETED, REQUIRES_NOTHING, NULL, NULL},
    BODY(PROPOSAL) = {GREETED, REQUIRES_NOTHING, check_proposal, NULL},
    BODY(PROMISE) = {GREETED, REQUIRES_NOTHING, check_promise, NULL},

    BODY(JOIN) = {UNJOINED, REQUIRES_CATALOG, check_join, join_begin},
    BODY(ACQUIRE_SLOT) = {WORKER, REQUIRES_NOTHING, NULL, slots_acquire},
    BODY(HAND_OVER) = {WORKER, REQUIRES_GROUP, check_hand_over, handover_begin},
    BODY(RESTORE) = {WORKER, REQUIRES_GROUP, check_restore, local_collective_call},
    BODY(REJECT) = {WORKER, REQUIRES_GROUP, check_reject, local_collective_reject},
    BODY(DELETE_BACKUP) = {WORKER, REQUIRES_GROUP, NULL, local_collective_call},
    BODY(FINISH) = {WORKER, REQUIRES_GROUP, NULL, local_collective_call},
    BODY(LEAVE) = {WORKER, REQUIRES_NOTHING, NULL, session_leave},
    BODY(CHECK_FENCED) = {WORKER, REQUIRES_NOTHING, NULL, local_collective_check_fenced},
    BODY(EXIT) = {UNJOINED, REQUIRES_CATALOG, check_exit, exit_report_begin},

    BODY(READ) = {UNJOINED, REQUIRES_CATALOG, check_read, reader_begin},
    BODY(OPEN_SHARD) = {UNJOINED | WORKER, REQUIRES_NOTHING, NULL, checkpoint_open_shard},
    BODY(RELEASE) = {UNJOINED | WORKER, REQUIRES_NOTHING, NULL, checkpoint_release},

    BODY(STATUS) = {UNJOINED, REQUIRES_NOTHING, NULL, status_report},
    BODY(LIST_USAGE) = {UNJOINED, REQUIRES_NOTHING, check_any_selection, status_list_usage},
    BODY(LIST_JOBS) = {UNJOINED, REQUIRES_CATALOG, check_any_selection, list_jobs_begin},
    BODY(DESCRIBE_JOBS) = {UNJOINED, REQUIRES_CATALOG, check_any_selection, list_jobs_begin},
    BODY(LIST_CHECKPOINTS) = {UNJOINED, REQUIRES_CATALOG, check_selection, list_checkpoints_begin},
    BODY(VERIFY) = {UNJOINED, REQUIRES_CATALOG, check_selection, list_checkpoints_begin},
    BODY(PURGE) = {UNJOINED, REQUIRES_CATALOG, check_selection, job_edit_begin},
    BODY(REMOVE) = {UNJOINED, REQUIRES_CATALOG, check_selection, job_edit_begin},
    BODY(ROLL_BACK) = {UNJOINED, REQUIRES_CATALOG, check_selection, job_edit_begin},
    BODY(PIN) = {UNJOINED, REQUIRES_CATALOG, check_selection, job_edit_begin},
    BODY(UNPIN) = {UNJOINED, REQUIRES_CATALOG, check_selection, job_edit_begin},
    BODY(SAVE_REQUEST) = {UNJOINED, REQUIRES_CATALOG, check_save_request, request_save_begin},
    BODY(LIST_NODES) = {UNJOINED, REQUIRES_MEMBERSHIP, NULL, list_nodes_begin},
    BODY(DRAIN) = {UNJOINED, REQUIRES_MEMBERSHIP, check_drain, drain_begin},
    BODY(REBUILD) = {UNJOINED, REQUIRES_MEMBERSHIP, NULL, rebuild_begin},
    BODY(REBUILD_WITH_NEW_ARCHIVE) = {UNJOINED, REQUIRES_MEMBERSHIP, NULL, rebuild_begin},
};

static void try_serving(struct core *core, struct session *session)
{
    const struct handler *handler = &handlers[session->request->body_case];
    struct error error;
    enum admission admission = admission_check(core, session, handler->prerequisite, &error);
    /* An archive that has only just been mounted may hold the job. */
    if (admission == ADMISSION_NOW && handler->serve == join_begin &&
        !session->request->join->resume && !archive_monitor_refresh(core, session->asked_ms))
        admission = ADMISSION_LATER;
    session->waiting = admission == ADMISSION_LATER;
    /* A save that is refused still has files to remove, and a turn to count. */
    if (admission == ADMISSION_NOW ||
        (admission == ADMISSION_REFUSED && handler->serve == handover_begin)) {
        handler->serve(core, session);
    } else if (admission == ADMISSION_REFUSED) {
        session->in_call = false;
        session_finish(core, session, &error);
    }
}

void node_retry_requests(struct core *core)
{
    list_each (struct session, session, &core->sessions, in_core)
        if (session->waiting && session->state != SESSION_CLOSED)
            try_serving(core, session);
}

static bool check_request(const struct session *session, const Pb__Request *request,
                          struct error *error)
{
    if (!request)
        return fail(error, ERROR_INVALID, "a frame is not a request of the epochd protocol");
    size_t kind = request->body_case;
    if (kind == PB__REQUEST__BODY__NOT_SET)
        return fail(error, ERROR_INVALID, "this epochd does not know that request; upgrade it");

    const struct handler *handler = kind < COUNT_OF(handlers) ? &handlers[kind] : NULL;
    if (!handler || !(handler->states & STATE(session->state)) ||
        (handler->serve && session->request))
        return fail(
            error, ERROR_INVALID, "the request %s is out of order",
            protobuf_c_message_descriptor_get_field(&pb__request__descriptor, request->body_case)
                ->name);
    return !handler->check || handler->check(session, request, error);
}

static void drop_client(struct core *core, struct session *session, const struct error *error)
{
    emit_log(core, LOG_WARNING, NULL, "dropped pid %" PRIu32 " of uid %" PRIu32 ": %s",
             session->pid, session->uid, error->text);
    session_end(core, session, error);
}

void node_read_frame(struct core *core, uint32_t connection, const uint8_t *data, size_t size)
{
    struct session *session = session_at(core, connection);
    if (!session)
        return;

    struct error error;
    Pb__Request *request = pb__request__unpack(NULL, size, data);
    if (!check_request(session, request, &error)) {
        message_free(request);
        drop_client(core, session, &error);
        return;
    }
    session_note_request(core, session, request);
    if (!handlers[request->body_case].serve) {
        if (request->body_case != PB__REQUEST__BODY_HEARTBEAT && session->state == SESSION_WORKING)
            local_group_pass_on(core, session, request);
        message_free(request);
        return;
    }
    session->request = request;
    session->asked_ms = session->active_ms = core->now.steady_ms;
    try_serving(core, session);
}

void node_refuse_frame(struct core *core, uint32_t connection, size_t size)
{
    struct session *session = session_at(core, connection);
    if (!session)
        return;
    struct error error;
    error_set(&error, ERROR_INVALID, "a frame has %zu bytes; the limit is %d", size,
              LIMIT_FRAME_BYTES);
    drop_client(core, session, &error);
}

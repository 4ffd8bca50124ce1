/* Our library never sends a frame that fails its check, so one that does ends its connection. */
#include "daemon/core/request.h"

#include <inttypes.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/list.h"
#include "daemon/core/admin/cluster_usage.h"
#include "daemon/core/admin/drain.h"
#include "daemon/core/admin/edit.h"
#include "daemon/core/admin/list_checkpoints.h"
#include "daemon/core/admin/list_jobs.h"
#include "daemon/core/admin/list_nodes.h"
#include "daemon/core/admin/reader.h"
#include "daemon/core/admin/rebuild.h"
#include "daemon/core/admin/request_save.h"
#include "daemon/core/admin/stall_report.h"
#include "daemon/core/admin/status.h"
#include "daemon/core/archive/monitor.h"
#include "daemon/core/request_check.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/admission.h"
#include "daemon/core/worker/checkpoint_access.h"
#include "daemon/core/worker/coordinator_link.h"
#include "daemon/core/worker/exit_report.h"
#include "daemon/core/worker/handover.h"
#include "daemon/core/worker/join.h"
#include "daemon/core/worker/lifecycle.h"
#include "daemon/core/worker/local_collective.h"
#include "daemon/core/worker/session.h"
#include "daemon/core/worker/slots.h"
#include "daemon/model/event.h"
#include "daemon/model/message.h"
#include "daemon/model/settings.h"
#include "proto/limits.h"
#include "proto/protocol.h"

static void welcome(struct core *core, struct session *session)
{
    const struct core_settings *settings = &core->settings;
    Pb__Welcome welcome = MESSAGE(
        welcome, .version = PROTOCOL_VERSION, .node = (char *)settings->node_name,
        .release = (char *)settings->release, .state_dir = (char *)settings->state_dir,
        .state_inode = settings->state_inode, .failure_timeout_ms = settings->failure_timeout_ms);
    if (session->caller.kind == CALLER_CLUSTER_KEY)
        session_act_as(core, session, session->request->hello->uid);
    /* The kernel gives 0 for a caller outside our pid namespace, as in another pod. */
    if (session->caller.kind != CALLER_LOCAL || session->pid == 0)
        session->pid = session->request->hello->pid;
    session_move(core, session, SESSION_UNJOINED);
    session_reply(core, session, REPLY(WELCOME, welcome, &welcome));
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
    BODY(HELLO) = {STATE(SESSION_GREETING), REQUIRES_NOTHING, request_check_hello, welcome},
    BODY(HEARTBEAT) = {GREETED, REQUIRES_NOTHING, NULL, NULL},
    BODY(PROPOSAL) = {GREETED, REQUIRES_NOTHING, request_check_proposal, NULL},
    BODY(PROMISE) = {GREETED, REQUIRES_NOTHING, request_check_promise, NULL},

    BODY(JOIN) = {UNJOINED, REQUIRES_CATALOG, request_check_join, join_begin},
    BODY(ACQUIRE_SLOT) = {WORKER, REQUIRES_NOTHING, NULL, slots_acquire},
    BODY(HAND_OVER) = {WORKER, REQUIRES_GROUP, request_check_hand_over, handover_begin},
    BODY(RESTORE) = {WORKER, REQUIRES_GROUP, request_check_restore, local_collective_call},
    BODY(REJECT) = {WORKER, REQUIRES_GROUP, request_check_reject, local_collective_reject},
    BODY(DELETE_BACKUP) = {WORKER, REQUIRES_GROUP, NULL, local_collective_call},
    BODY(FINISH) = {WORKER, REQUIRES_GROUP, NULL, local_collective_call},
    BODY(OPEN_RESIDENT) = {WORKER, REQUIRES_NOTHING, NULL, checkpoint_open_resident},
    BODY(LEAVE) = {WORKER, REQUIRES_NOTHING, NULL, session_leave},
    BODY(CHECK_FENCED) = {WORKER, REQUIRES_NOTHING, NULL, local_collective_check_fenced},
    BODY(EXIT) = {UNJOINED, REQUIRES_CATALOG, request_check_exit, exit_report_begin},

    BODY(READ) = {UNJOINED, REQUIRES_CATALOG, request_check_read, reader_begin},
    BODY(OPEN_SHARD) = {UNJOINED | WORKER, REQUIRES_NOTHING, request_check_open_shard,
                        checkpoint_open_shard},
    BODY(RELEASE) = {UNJOINED | WORKER, REQUIRES_NOTHING, NULL, checkpoint_release},

    BODY(STATUS) = {UNJOINED, REQUIRES_NOTHING, NULL, status_report},
    BODY(LIST_USAGE) = {UNJOINED, REQUIRES_NOTHING, request_check_any_selection, status_list_usage},
    BODY(LIST_CLUSTER_USAGE) = {UNJOINED, REQUIRES_MEMBERSHIP, request_check_any_selection,
                                cluster_usage_begin},
    BODY(LIST_JOBS) = {UNJOINED, REQUIRES_CATALOG, request_check_any_selection, list_jobs_begin},
    BODY(DESCRIBE_JOBS) = {UNJOINED, REQUIRES_CATALOG, request_check_any_selection,
                           list_jobs_begin},
    BODY(REPORT_JOBS) = {UNJOINED, REQUIRES_CATALOG, request_check_any_selection, list_jobs_begin},
    BODY(LIST_CHECKPOINTS) = {UNJOINED, REQUIRES_CATALOG, request_check_selection,
                              list_checkpoints_begin},
    BODY(VERIFY) = {UNJOINED, REQUIRES_CATALOG, request_check_selection, list_checkpoints_begin},
    BODY(PURGE) = {UNJOINED, REQUIRES_CATALOG, request_check_selection, job_edit_begin},
    BODY(REMOVE) = {UNJOINED, REQUIRES_CATALOG, request_check_selection, job_edit_begin},
    BODY(ROLL_BACK) = {UNJOINED, REQUIRES_CATALOG, request_check_selection, job_edit_begin},
    BODY(PIN) = {UNJOINED, REQUIRES_CATALOG, request_check_selection, job_edit_begin},
    BODY(TAKE_BACK_EXIT) = {UNJOINED, REQUIRES_CATALOG, request_check_selection, job_edit_begin},
    BODY(UNPIN) = {UNJOINED, REQUIRES_CATALOG, request_check_selection, job_edit_begin},
    BODY(SAVE_REQUEST) = {UNJOINED, REQUIRES_CATALOG, request_check_save_request,
                          request_save_begin},
    BODY(REPORT_STALL) = {UNJOINED, REQUIRES_NOTHING, request_check_stall_report,
                          stall_report_begin},
    BODY(LIST_NODES) = {UNJOINED, REQUIRES_MEMBERSHIP, NULL, list_nodes_begin},
    BODY(DRAIN) = {UNJOINED, REQUIRES_MEMBERSHIP, request_check_drain, drain_begin},
    BODY(REBUILD) = {UNJOINED, REQUIRES_MEMBERSHIP, NULL, rebuild_begin},
    BODY(REBUILD_WITH_NEW_ARCHIVE) = {UNJOINED, REQUIRES_MEMBERSHIP, NULL, rebuild_begin},
};

static void try_serving(struct core *core, struct session *session)
{
    const struct handler *handler = &handlers[session->request->body_case];
    struct error error = {0};
    enum admission admission = admission_check(core, session, handler->prerequisite, &error);
    /* An archive that has only just been mounted may hold the job. */
    if (admission == ADMISSION_NOW && handler->serve == join_begin &&
        !session->request->join->resume && !archive_monitor_refresh(core, session->asked_ms))
        admission = ADMISSION_LATER;
    session->waiting = admission == ADMISSION_LATER;
    if (session->waiting && handler->serve == join_begin && error.code)
        session_explain_wait(core, session, &error);
    /* A save that is refused still has files to remove, and a turn to count. */
    if (admission == ADMISSION_NOW ||
        (admission == ADMISSION_REFUSED && handler->serve == handover_begin)) {
        handler->serve(core, session);
    } else if (admission == ADMISSION_REFUSED) {
        session->in_call = false;
        session_finish(core, session, &error);
    }
}

void requests_retry(struct core *core)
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

void request_read_frame(struct core *core, uint32_t connection, const uint8_t *data, size_t size)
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
            coordinator_link_forward(core, session, request);
        message_free(request);
        return;
    }
    session->request = request;
    session->asked_ms = session->active_ms = core->now.steady_ms;
    try_serving(core, session);
}

void request_refuse_frame(struct core *core, uint32_t connection, size_t size)
{
    struct session *session = session_at(core, connection);
    if (!session)
        return;
    struct error error;
    error_set(&error, ERROR_INVALID, "a frame has %zu bytes; the limit is %d", size,
              LIMIT_FRAME_BYTES);
    drop_client(core, session, &error);
}

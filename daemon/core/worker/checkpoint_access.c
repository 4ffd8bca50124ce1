#include "daemon/core/worker/checkpoint_access.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/replica/verify.h"
#include "daemon/core/state/read_ledger.h"
#include "daemon/core/state/state.h"
#include "daemon/core/worker/session.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/ledger.h"
#include "daemon/model/message.h"

/* The caller frees the path. */
static Pb__Shard locate_shard(const struct core *core, const struct lease *lease, uint32_t rank)
{
    uint32_t part = part_of_shard(rank);
    bool is_resident = lease_is_only_resident(lease, part);
    return (Pb__Shard)MESSAGE(shard, .path = lease_part_path(core, lease, part),
                              .empty = !commit_has_part(lease->commit, part),
                              .has_is_resident = is_resident, .is_resident = is_resident);
}

void checkpoint_give(struct core *core, struct session *session, struct lease *lease,
                     Pb__Restored *restored)
{
    Pb__Shard shard = PB__SHARD__INIT;
    if (lease) {
        session_leases_add(core, session, lease);
        if (lease->damage_note)
            session_warn(core, session, lease->damage_note);
        restored->checkpoint = lease->commit->checkpoint;
        restored->has_stage = lease->commit->has_stage;
        restored->stage = lease->commit->stage;
        restored->path = lease_part_path(core, lease, CHIEF_PART);
        restored->has_is_resident = restored->is_resident =
            lease_is_only_resident(lease, CHIEF_PART);
    }
    if (lease && session->state == SESSION_WORKING &&
        lease_has_verified(lease, part_of_shard(session->rank))) {
        shard = locate_shard(core, lease, session->rank);
        restored->own_shard = &shard;
    }
    session_reply(core, session, REPLY(RESTORED, restored, restored));
    free(restored->path);
    free(shard.path);
}

static void refuse_part(struct core *core, struct session *session, const struct lease *lease,
                        const struct error *error)
{
    struct error named;
    error_set(&named, error->code, "cannot use checkpoint %" PRIu64 ": %s%s",
              lease->commit->checkpoint->id, error->text,
              session->state == SESSION_WORKING ? "; reject it to move to the one before" : "");
    emit_log(core, LOG_ERR, &session->job, "%s", named.text);
    session_finish(core, session, &named);
}

static void shard_verified(struct core *core, void *owner, struct lease *lease,
                           const struct error *error)
{
    struct session *session = owner;
    if (error->code) {
        refuse_part(core, session, lease, error);
    } else {
        Pb__Shard shard = locate_shard(core, lease, session->request->open_shard->rank);
        session_reply(core, session, REPLY(SHARD, shard, &shard));
        free(shard.path);
    }
    session_unref(core, session);
}

static void open_shard(struct core *core, struct session *session, lease_verified *done);

static void ledger_read(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    (void)error;
    struct session *session = owner;
    struct lease *lease = session_leases_find(session, session->request->open_shard->id);
    const Pb__CommitRecord *commit =
        lease ? ledger_find(ledger, lease->commit->checkpoint->id) : NULL;
    if (commit && commit->checkpoint->attempt == lease->commit->checkpoint->attempt) {
        message_free(lease->commit);
        lease->commit = message_copy(commit);
    }
    open_shard(core, session, shard_verified);
    session_unref(core, session);
}

/* Its copies may have moved since the restore. */
static void shard_tried(struct core *core, void *session, struct lease *lease,
                        const struct error *error)
{
    if (error->code)
        read_ledger(core, core->catalog, &lease->job, ledger_read, session);
    else
        shard_verified(core, session, lease, error);
}

static bool check_held(const struct lease *lease, uint64_t id, struct error *error)
{
    return lease || fail(error, ERROR_INVALID,
                         "checkpoint %" PRIu64
                         " is no longer held; open its shards before the next save or read",
                         id);
}

static void open_shard(struct core *core, struct session *session, lease_verified *done)
{
    const Pb__OpenShard *open = session->request->open_shard;
    struct lease *lease = session_leases_find(session, open->id);
    struct error error;
    if (!check_held(lease, open->id, &error) ||
        !checkpoint_has_shard(lease->commit->checkpoint, open->rank, &error)) {
        session_finish(core, session, &error);
        return;
    }
    uint32_t part = part_of_shard(open->rank);
    lease_verify(core, lease, &part, 1, &session->progressed, done, session_ref(session));
}

static void pruned_shard_verified(struct core *core, void *session, struct lease *lease,
                                  const struct error *error)
{
    struct error gone = {0};
    if (error->code)
        error_set(&gone, ERROR_UNAVAILABLE,
                  "it was pruned while epochd restarted, and this node has no intact copy of that "
                  "shard; read a newer one");
    shard_verified(core, session, lease, &gone);
}

/* Of one that was pruned, there is only what the reader's lock has kept on this node. */
static struct lease *lease_pruned(struct core *core, const struct job *job, Pb__Checkpoint *held)
{
    size_t size = part_of_shard(held->world_size) / 8 + 1;
    scoped_memory uint8_t *all_parts = memset(memory_zeroed(size, 1), UINT8_MAX, size);
    return lease_new(core, job,
                     &(Pb__CommitRecord)MESSAGE(commit_record, .checkpoint = held, .reason = "",
                                                .parts = {size, all_parts}, .pruned = true));
}

static void lease_again(struct core *core, void *owner, struct ledger *ledger,
                        const struct error *error)
{
    struct session *session = owner;
    if (error->code || session->state == SESSION_CLOSED) {
        session_finish(core, session, error);
    } else {
        Pb__Checkpoint *held = session->request->open_shard->held;
        const Pb__CommitRecord *commit = ledger_find(ledger, held->id);
        bool is_listed = commit && commit->checkpoint->attempt == held->attempt;
        struct lease *lease = is_listed ? lease_new(core, &session->job, commit)
                                        : lease_pruned(core, &session->job, held);
        session_leases_add(core, session, lease);
        lease_unref(core, lease);
        open_shard(core, session, is_listed ? shard_verified : pruned_shard_verified);
    }
    session_unref(core, session);
}

void checkpoint_open_shard(struct core *core, struct session *session)
{
    const Pb__OpenShard *open = session->request->open_shard;
    if (!open->held) {
        open_shard(core, session, shard_tried);
        return;
    }
    job_init(&session->job, session->uid, open->job);
    session_leases_release(core, session, open->id);
    read_ledger(core, core->catalog, &session->job, lease_again, session_ref(session));
}

static void file_verified(struct core *core, void *owner, struct lease *lease,
                          const struct error *error)
{
    struct session *session = owner;
    if (lease->damage_note)
        session_warn(core, session, lease->damage_note);
    if (error->code)
        refuse_part(core, session, lease, error);
    else
        session_reply(core, session, REPLY(RESIDENT, resident, &(Pb__Resident)PB__RESIDENT__INIT));
    session_unref(core, session);
}

void checkpoint_open_resident(struct core *core, struct session *session)
{
    const Pb__OpenResident *open = session->request->open_resident;
    struct lease *lease = session_leases_find(session, open->id);
    struct error error;
    Pb__Resident found;
    int fd;
    if (!check_held(lease, open->id, &error))
        session_finish(core, session, &error);
    else if (!open->from_disk && session->caller.kind == CALLER_LOCAL &&
             resident_lend(core, lease, open->part, &found, &fd))
        session_reply_with_fd(core, session, REPLY(RESIDENT, resident, &found), fd, true);
    else
        lease_verify_file(core, lease, open->part, &session->progressed, file_verified,
                          session_ref(session));
}

void checkpoint_release(struct core *core, struct session *session)
{
    session_leases_release(core, session, session->request->release->id);
    session_finish(core, session, NULL);
}

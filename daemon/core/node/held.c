#include "daemon/core/node/held.h"

#include <inttypes.h>

#include "common/scope.h"
#include "daemon/core/copies.h"
#include "daemon/core/ledger.h"

/* The caller frees the path. */
static Pb__Shard locate_shard(const struct core *core, const struct hold *hold, uint32_t rank)
{
    uint32_t part = part_of_shard(rank);
    return (Pb__Shard)MESSAGE(shard, .path = hold_part_path(core, hold, part),
                              .empty = !commit_has_part(hold->commit, part));
}

void held_give(struct core *core, struct session *session, struct hold *hold,
               Pb__Restored *restored)
{
    Pb__Shard shard = PB__SHARD__INIT;
    if (hold) {
        holds_add(core, session, hold);
        if (hold->mended)
            session_warn(core, session, hold->mended);
        restored->checkpoint = hold->commit->checkpoint;
        restored->has_stage = hold->commit->has_stage;
        restored->stage = hold->commit->stage;
        restored->path = hold_part_path(core, hold, CHIEF_PART);
    }
    if (hold && session->state == SESSION_WORKING &&
        bitset_has(&hold->verified, part_of_shard(session->rank))) {
        shard = locate_shard(core, hold, session->rank);
        restored->own_shard = &shard;
    }
    session_reply(core, session, REPLY(RESTORED, restored, restored));
    free(restored->path);
    free(shard.path);
}

static void shard_verified(struct core *core, void *owner, struct hold *hold,
                           const struct error *error)
{
    struct session *session = owner;
    if (error->code) {
        struct error named;
        error_set(&named, error->code, "cannot use checkpoint %" PRIu64 ": %s%s",
                  hold->commit->checkpoint->id, error->text,
                  session->state == SESSION_WORKING ? "; reject it to move to the one before" : "");
        emit_log(core, LOG_ERR, &session->job, "%s", named.text);
        session_finish(core, session, &named);
    } else {
        Pb__Shard shard = locate_shard(core, hold, session->request->open_shard->rank);
        session_reply(core, session, REPLY(SHARD, shard, &shard));
        free(shard.path);
    }
    session_unref(core, session);
}

static void open_shard(struct core *core, struct session *session, hold_verified *done);

static void ledger_read(struct core *core, struct query *query)
{
    struct session *session = query->owner;
    struct hold *hold = holds_find(session, session->request->open_shard->id);
    SCOPED(ledger_clear) struct ledger ledger = {0};
    struct error ignored;
    const Pb__CommitRecord *commit = hold && ledger_load(&ledger, query, &ignored)
                                         ? ledger_find(&ledger, hold->commit->checkpoint->id)
                                         : NULL;
    if (commit && commit->checkpoint->attempt == hold->commit->checkpoint->attempt) {
        message_free(hold->commit);
        hold->commit = message_copy(commit);
    }
    open_shard(core, session, shard_verified);
    session_unref(core, session);
}

/* Its copies may have moved since the restore. */
static void shard_tried(struct core *core, void *session, struct hold *hold,
                        const struct error *error)
{
    if (error->code)
        emit_query(core, ledger_query(core->catalog, &hold->job), ledger_read, session);
    else
        shard_verified(core, session, hold, error);
}

static bool check_shard(const struct hold *hold, const Pb__OpenShard *open, struct error *error)
{
    if (!hold)
        return fail(error, ERROR_INVALID,
                    "checkpoint %" PRIu64
                    " is no longer held; open its shards before the next save or read",
                    open->id);
    return checkpoint_has_shard(hold->commit->checkpoint, open->rank, error);
}

static void open_shard(struct core *core, struct session *session, hold_verified *done)
{
    const Pb__OpenShard *open = session->request->open_shard;
    struct hold *hold = holds_find(session, open->id);
    struct error error;
    if (!check_shard(hold, open, &error)) {
        session_finish(core, session, &error);
        return;
    }
    uint32_t part = part_of_shard(open->rank);
    hold_verify(core, hold, &part, 1, &session->moved, done, session_ref(session));
}

void held_open_shard(struct core *core, struct session *session)
{
    open_shard(core, session, shard_tried);
}

void held_release(struct core *core, struct session *session)
{
    holds_release(core, session, session->request->release->id);
    session_finish(core, session, NULL);
}

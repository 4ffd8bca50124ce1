#include "daemon/core/node/hold.h"

#include <string.h>

#include "common/scope.h"
#include "daemon/core/copies.h"
#include "daemon/core/ledger.h"
#include "daemon/core/node/damage.h"
#include "daemon/core/node/loan.h"
#include "daemon/core/node/supply.h"

static struct hold *hold_ref(struct hold *hold)
{
    hold->refs++;
    return hold;
}

struct hold *hold_new(struct core *core, const struct job *job, const Pb__CommitRecord *commit)
{
    struct hold *hold = memory_new(struct hold);
    hold->job = *job;
    hold->commit = message_copy(commit);
    hold->verified = bitset_make(part_of_shard(commit->checkpoint->world_size));
    list_append(&core->holds, &hold->in_core);
    job_index_add(&core->holds_by_job, job, &hold->in_job);
    return hold_ref(hold);
}

void hold_unref(struct core *core, struct hold *hold)
{
    if (--hold->refs > 0)
        return;
    list_remove(&hold->in_core);
    job_index_remove(&core->holds_by_job, &hold->job, &hold->in_job);
    loans_repay(core, hold);
    if (hold->doomed)
        hold_remove(core, &hold->job, checkpoint_ref_of(hold->commit->checkpoint));
    free(hold->mended);
    bitset_clear(&hold->verified);
    message_free(hold->commit);
    free(hold);
}

static bool is_of(const struct hold *hold, struct checkpoint_ref ref)
{
    return checkpoint_ref_equal(checkpoint_ref_of(hold->commit->checkpoint), ref);
}

bool hold_is_alone(const struct core *core, const struct hold *hold)
{
    const struct list *holds = job_index_find(&core->holds_by_job, &hold->job);
    list_each (struct hold, other, holds, in_job)
        if (other != hold && is_of(other, checkpoint_ref_of(hold->commit->checkpoint)))
            return false;
    return true;
}

static bool set_doomed(struct core *core, const struct job *job, struct checkpoint_ref ref,
                       bool doomed)
{
    bool held = false;
    const struct list *holds = job_index_find(&core->holds_by_job, job);
    list_each (struct hold, hold, holds, in_job) {
        if (is_of(hold, ref)) {
            hold->doomed = doomed;
            held = true;
        }
    }
    return held;
}

bool hold_defers_removal(struct core *core, const struct job *job, struct checkpoint_ref ref)
{
    return set_doomed(core, job, ref, true);
}

void hold_reprieve(struct core *core, const struct hold *of_checkpoint)
{
    set_doomed(core, &of_checkpoint->job, checkpoint_ref_of(of_checkpoint->commit->checkpoint),
               false);
}

void hold_remove(struct core *core, const struct job *job, struct checkpoint_ref ref)
{
    if (!hold_defers_removal(core, job, ref))
        emit_task(core, TASK_REMOVE_CHECKPOINT, job, NULL, NULL)->ref = ref;
}

char *hold_part_path(const struct core *core, const struct hold *hold, uint32_t part)
{
    const char *state_dir = core->settings.state_dir;
    if (!commit_has_part(hold->commit, part))
        return memory_format("%s/" LAYOUT_EMPTY, state_dir);
    scoped_memory char *directory =
        layout_checkpoint_path(state_dir, &hold->job, checkpoint_ref_of(hold->commit->checkpoint));
    return memory_format("%s/%s", directory, layout_part(part).text);
}

struct verification {
    struct hold *hold;
    unsigned pending;
    bool records_damage;
    struct error error;
    hold_verified *done;
    void *owner;
};

static void finish(struct core *core, void *owner)
{
    scoped_memory struct verification *verification = owner;
    if (verification->done)
        verification->done(core, verification->owner, verification->hold, &verification->error);
    hold_unref(core, verification->hold);
}

static void count_down(struct core *core, struct verification *verification)
{
    if (--verification->pending > 0)
        return;
    const struct hold *hold = verification->hold;
    if (verification->error.code == ERROR_LOST && verification->records_damage &&
        hold->commit->condition == PB__CONDITION__GOOD && !core->stopping)
        damage_record(core, &hold->job, hold->commit, verification->error.text, finish,
                      verification);
    else
        finish(core, verification);
}

/* Damage outranks other trouble: it settles the matter, where they only put it off. */
static void note_error(struct verification *verification, const struct error *error)
{
    enum error_code known = verification->error.code;
    if (!known || (error->code == ERROR_LOST && known != ERROR_LOST))
        verification->error = *error;
}

static void supplied(struct core *core, void *owner, uint32_t part, const struct error *error,
                     const char *mended)
{
    struct verification *verification = owner;
    struct hold *hold = verification->hold;
    if (error->code)
        note_error(verification, error);
    else
        bitset_add(&hold->verified, part);
    if (mended && !hold->mended)
        hold->mended = memory_copy_text(mended);
    count_down(core, verification);
}

static void verify_part(struct core *core, struct verification *verification, uint32_t part,
                        bool *moved)
{
    struct hold *hold = verification->hold;
    if (!commit_has_part(hold->commit, part)) {
        bitset_add(&hold->verified, part);
        return;
    }
    verification->pending++;
    supply_part(
        core, &(struct supply_request){.job = &hold->job,
                                       .commit = hold->commit,
                                       .part = part,
                                       .first_source = part == CHIEF_PART ? hold->chief_source : 0,
                                       .bounded = hold->bounded,
                                       .moved = moved,
                                       .done = supplied,
                                       .owner = verification});
}

void hold_verify(struct core *core, struct hold *hold, const uint32_t *parts, size_t count,
                 bool *moved, hold_verified *done, void *owner)
{
    struct verification *verification = memory_new(struct verification);
    *verification = (struct verification){.hold = hold_ref(hold),
                                          .pending = 1,
                                          .records_damage = !hold->is_on_trial,
                                          .done = done,
                                          .owner = owner};
    hold->is_on_trial = false;
    for (size_t i = 0; i < count; i++)
        if (parts[i] < hold->verified.capacity && !bitset_has(&hold->verified, parts[i]))
            verify_part(core, verification, parts[i], moved);
    count_down(core, verification);
}

void hold_mend(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
               const uint32_t *parts, size_t count)
{
    struct hold *hold = hold_new(core, job, commit);
    hold_verify(core, hold, parts, count, NULL, NULL, NULL);
    hold_unref(core, hold);
}

static void release_at(struct core *core, struct session *session, size_t index)
{
    hold_unref(core, session->holds[index]);
    session->hold_count--;
    memmove(&session->holds[index], &session->holds[index + 1],
            (session->hold_count - index) * sizeof(struct hold *));
}

void holds_add(struct core *core, struct session *session, struct hold *hold)
{
    if (session->hold_count == LIMIT_HOLDS_PER_WORKER)
        release_at(core, session, 0);
    session->holds[session->hold_count++] = hold_ref(hold);
}

static size_t find_index(const struct session *session, uint64_t id)
{
    size_t index = 0;
    while (index < session->hold_count && session->holds[index]->commit->checkpoint->id != id)
        index++;
    return index;
}

struct hold *holds_find(const struct session *session, uint64_t id)
{
    size_t index = find_index(session, id);
    return index < session->hold_count ? session->holds[index] : NULL;
}

void holds_release(struct core *core, struct session *session, uint64_t id)
{
    size_t index = find_index(session, id);
    if (index < session->hold_count)
        release_at(core, session, index);
}

void holds_release_all(struct core *core, struct session *session, const char *series)
{
    for (size_t i = session->hold_count; i-- > 0;)
        if (commit_is_in(session->holds[i]->commit, series))
            release_at(core, session, i);
}

#include "daemon/core/replica/lease.h"

#include <stdlib.h>
#include <string.h>

#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/damage.h"
#include "daemon/core/replica/fetch.h"
#include "daemon/core/replica/remote_lease.h"
#include "daemon/model/copies.h"
#include "daemon/model/job_table.h"
#include "daemon/model/ledger.h"
#include "daemon/model/task.h"

static struct lease *lease_ref(struct lease *lease)
{
    lease->refs++;
    return lease;
}

struct lease *lease_new(struct core *core, const struct job *job, const Pb__CommitRecord *commit)
{
    struct lease *lease = memory_new(struct lease);
    lease->job = *job;
    lease->commit = message_copy(commit);
    lease->verified = bitset_make(part_of_shard(commit->checkpoint->world_size));
    list_append(&core->leases, &lease->in_core);
    job_table_add(&core->leases_by_job, job, &lease->in_job);
    return lease_ref(lease);
}

void lease_unref(struct core *core, struct lease *lease)
{
    if (--lease->refs > 0)
        return;
    list_remove(&lease->in_core);
    job_table_remove(&core->leases_by_job, &lease->job, &lease->in_job);
    release_remote_leases(core, lease);
    if (lease->remove_on_release)
        remove_unless_leased(core, &lease->job, checkpoint_ref_of(lease->commit->checkpoint));
    free(lease->mended);
    bitset_clear(&lease->verified);
    message_free(lease->commit);
    free(lease);
}

static bool is_of(const struct lease *lease, struct checkpoint_ref ref)
{
    return checkpoint_ref_equal(checkpoint_ref_of(lease->commit->checkpoint), ref);
}

bool lease_is_alone(const struct core *core, const struct lease *lease)
{
    const struct list *leases = job_table_find(&core->leases_by_job, &lease->job);
    list_each (struct lease, other, leases, in_job)
        if (other != lease && is_of(other, checkpoint_ref_of(lease->commit->checkpoint)))
            return false;
    return true;
}

static bool set_remove_on_release(struct core *core, const struct job *job,
                                  struct checkpoint_ref ref, bool remove_on_release)
{
    bool held = false;
    const struct list *leases = job_table_find(&core->leases_by_job, job);
    list_each (struct lease, lease, leases, in_job) {
        if (is_of(lease, ref)) {
            lease->remove_on_release = remove_on_release;
            held = true;
        }
    }
    return held;
}

bool lease_defers_removal(struct core *core, const struct job *job, struct checkpoint_ref ref)
{
    return set_remove_on_release(core, job, ref, true);
}

void lease_cancel_removal(struct core *core, const struct lease *of_checkpoint)
{
    set_remove_on_release(core, &of_checkpoint->job,
                          checkpoint_ref_of(of_checkpoint->commit->checkpoint), false);
}

void remove_unless_leased(struct core *core, const struct job *job, struct checkpoint_ref ref)
{
    if (!lease_defers_removal(core, job, ref))
        emit_task(core, TASK_REMOVE_CHECKPOINT, job, NULL, NULL)->ref = ref;
}

char *lease_part_path(const struct core *core, const struct lease *lease, uint32_t part)
{
    const char *state_dir = core->settings.state_dir;
    if (!commit_has_part(lease->commit, part))
        return memory_format("%s/" LAYOUT_EMPTY, state_dir);
    scoped_memory char *directory = layout_checkpoint_path(
        state_dir, &lease->job, checkpoint_ref_of(lease->commit->checkpoint));
    return memory_format("%s/%s", directory, layout_part(part).text);
}

struct verification {
    struct lease *lease;
    unsigned pending;
    bool records_damage;
    struct error error;
    lease_verified *done;
    void *owner;
};

static void finish(struct core *core, void *owner)
{
    scoped_memory struct verification *verification = owner;
    if (verification->done)
        verification->done(core, verification->owner, verification->lease, &verification->error);
    lease_unref(core, verification->lease);
}

static void count_down(struct core *core, struct verification *verification)
{
    if (--verification->pending > 0)
        return;
    const struct lease *lease = verification->lease;
    if (verification->error.code == ERROR_LOST && verification->records_damage &&
        lease->commit->condition == PB__CONDITION__GOOD && !core->stopping)
        damage_record(core, &lease->job, lease->commit, verification->error.text, finish,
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

static void fetched(struct core *core, void *owner, uint32_t part, const struct error *error,
                    const char *mended)
{
    struct verification *verification = owner;
    struct lease *lease = verification->lease;
    if (error->code)
        note_error(verification, error);
    else
        bitset_add(&lease->verified, part);
    if (mended && !lease->mended)
        lease->mended = memory_copy_text(mended);
    count_down(core, verification);
}

static void verify_part(struct core *core, struct verification *verification, uint32_t part,
                        bool *progressed)
{
    struct lease *lease = verification->lease;
    if (!commit_has_part(lease->commit, part)) {
        bitset_add(&lease->verified, part);
        return;
    }
    verification->pending++;
    fetch_part(core,
               &(struct fetch_request){.job = &lease->job,
                                       .commit = lease->commit,
                                       .part = part,
                                       .first_source = part == CHIEF_PART ? lease->chief_source : 0,
                                       .bounded = lease->bounded,
                                       .progressed = progressed,
                                       .done = fetched,
                                       .owner = verification});
}

void lease_verify(struct core *core, struct lease *lease, const uint32_t *parts, size_t count,
                  bool *progressed, lease_verified *done, void *owner)
{
    struct verification *verification = memory_new(struct verification);
    *verification = (struct verification){.lease = lease_ref(lease),
                                          .pending = 1,
                                          .records_damage = !lease->is_on_trial,
                                          .done = done,
                                          .owner = owner};
    lease->is_on_trial = false;
    for (size_t i = 0; i < count; i++)
        if (parts[i] < lease->verified.capacity && !bitset_has(&lease->verified, parts[i]))
            verify_part(core, verification, parts[i], progressed);
    count_down(core, verification);
}

void lease_repair(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                  const uint32_t *parts, size_t count)
{
    struct lease *lease = lease_new(core, job, commit);
    lease_verify(core, lease, parts, count, NULL, NULL, NULL);
    lease_unref(core, lease);
}

static void release_at(struct core *core, struct session *session, size_t place)
{
    lease_unref(core, session->leases[place]);
    session->lease_count--;
    memmove(&session->leases[place], &session->leases[place + 1],
            (session->lease_count - place) * sizeof(struct lease *));
}

void session_leases_add(struct core *core, struct session *session, struct lease *lease)
{
    if (session->lease_count == LIMIT_HOLDS_PER_WORKER)
        release_at(core, session, 0);
    session->leases[session->lease_count++] = lease_ref(lease);
}

static size_t find_index(const struct session *session, uint64_t id)
{
    size_t place = 0;
    while (place < session->lease_count && session->leases[place]->commit->checkpoint->id != id)
        place++;
    return place;
}

struct lease *session_leases_find(const struct session *session, uint64_t id)
{
    size_t place = find_index(session, id);
    return place < session->lease_count ? session->leases[place] : NULL;
}

void session_leases_release(struct core *core, struct session *session, uint64_t id)
{
    size_t place = find_index(session, id);
    if (place < session->lease_count)
        release_at(core, session, place);
}

void session_leases_release_all(struct core *core, struct session *session, const char *series)
{
    for (size_t i = session->lease_count; i-- > 0;)
        if (commit_is_in(session->leases[i]->commit, series))
            release_at(core, session, i);
}

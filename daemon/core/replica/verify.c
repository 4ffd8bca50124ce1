#include "daemon/core/replica/verify.h"

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/bitset.h"
#include "daemon/base/memory.h"
#include "daemon/core/replica/damage.h"
#include "daemon/core/replica/fetch.h"
#include "daemon/core/replica/lease.h"
#include "daemon/core/replica/resident.h"
#include "daemon/core/state/fanout.h"
#include "daemon/core/state/state.h"
#include "daemon/model/copies.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"

struct verification {
    struct lease *lease;
    struct fanout fetches;
    bool records_damage;
    bool *progressed;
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

static void all_fetched(struct core *core, void *owner, const struct error *error)
{
    struct verification *verification = owner;
    const struct lease *lease = verification->lease;
    verification->error = *error;
    if (error->code == ERROR_LOST && verification->records_damage &&
        lease->commit->condition == PB__CONDITION__GOOD && !core->stopping)
        damage_record(core, &lease->job, lease->commit, error->text, finish, verification);
    else
        finish(core, verification);
}

static void fetched(struct core *core, void *owner, uint32_t part, const struct error *error,
                    const char *damage_note)
{
    struct verification *verification = owner;
    struct lease *lease = verification->lease;

    if (!error->code)
        bitset_add(&lease->verified, part);
    if (damage_note && !lease->damage_note)
        lease->damage_note = memory_copy_text(damage_note);
    fanout_finish(core, &verification->fetches, error);
}

static void verify_file(struct core *core, struct verification *verification, uint32_t part)
{
    struct lease *lease = verification->lease;
    fetch_part(core,
               &(struct fetch_request){.job = &lease->job,
                                       .commit = lease->commit,
                                       .part = part,
                                       .first_source = part == CHIEF_PART ? lease->chief_source : 0,
                                       .bounded = lease->bounded,
                                       .progressed = verification->progressed,
                                       .done = fetched,
                                       .owner = verification});
}

static void resident_checked(struct core *core, void *owner, uint32_t part, bool is_intact)
{
    struct verification *verification = owner;
    if (is_intact) {
        bitset_add(&verification->lease->resident, part);
        fanout_finish(core, &verification->fetches, NULL);
    } else {
        verify_file(core, verification, part);
    }
}

static void verify_part(struct core *core, struct verification *verification, uint32_t part,
                        bool takes_resident)
{
    struct lease *lease = verification->lease;
    if (part >= lease->verified.capacity || bitset_has(&lease->verified, part))
        return;
    if (!commit_has_part(lease->commit, part)) {
        bitset_add(&lease->verified, part);
        return;
    }
    fanout_add(&verification->fetches);
    if (takes_resident)
        resident_check(core, lease, part, resident_checked, verification);
    else
        verify_file(core, verification, part);
}

static struct verification *begin(struct lease *lease, bool *progressed, lease_verified *done,
                                  void *owner)
{
    struct verification *verification = memory_new(struct verification);
    *verification = (struct verification){.lease = lease_ref(lease),
                                          .records_damage = !lease->is_restore_candidate,
                                          .done = done,
                                          .owner = owner};
    verification->progressed = progressed;
    lease->is_restore_candidate = false;
    fanout_begin(&verification->fetches, all_fetched, verification);
    return verification;
}

void lease_verify(struct core *core, struct lease *lease, const uint32_t *parts, size_t count,
                  bool *progressed, lease_verified *done, void *owner)
{
    struct verification *verification = begin(lease, progressed, done, owner);
    for (size_t i = 0; i < count; i++)
        verify_part(core, verification, parts[i], lease->takes_resident);
    fanout_finish(core, &verification->fetches, NULL);
}

void lease_verify_file(struct core *core, struct lease *lease, uint32_t part, bool *progressed,
                       lease_verified *done, void *owner)
{
    struct verification *verification = begin(lease, progressed, done, owner);
    verify_part(core, verification, part, false);
    fanout_finish(core, &verification->fetches, NULL);
}

void lease_repair(struct core *core, const struct job *job, const Pb__CommitRecord *commit,
                  const uint32_t *parts, size_t count)
{
    struct lease *lease = lease_new(core, job, commit);
    lease_verify(core, lease, parts, count, NULL, NULL, NULL);
    lease_unref(core, lease);
}

#include "common/scope.h"
#include "daemon/model/ledger.h"
#include "proto/protocol.h"
#include "tests/unit/unit.h"

static struct blob sealed_record(uint32_t format)
{
    Pb__JobRecord record = MESSAGE(job_record, .format = format, .name = "job", .attempt = 7,
                                   .coordinator_name = "a", .fingerprint = "");
    return message_seal(&record);
}

TEST(every_flipped_bit_and_every_cut_breaks_a_seal)
{
    struct error error;
    const ProtobufCMessageDescriptor *type = &pb__job_record__descriptor;
    struct blob sealed = sealed_record(RECORD_FORMAT);
    for (size_t bit = 0; bit < 8 * sealed.size; bit++) {
        sealed.data[bit / 8] ^= (uint8_t)(1U << bit % 8);
        assert_fails(message_unseal(type, sealed, &error), ERROR_LOST, "checksum");
        sealed.data[bit / 8] ^= (uint8_t)(1U << bit % 8);
        assert_fails(message_unseal(type, (struct blob){sealed.data, bit / 8}, &error), ERROR_LOST,
                     "it");
    }
    Pb__JobRecord *record = message_unseal(type, sealed, &error);
    ck_assert_uint_eq(record->attempt, 7);
    message_free(record);
    free(sealed.data);
}

TEST(a_newer_record_is_not_taken_for_damage)
{
    struct error error;
    struct blob sealed = sealed_record(RECORD_FORMAT + 1);
    assert_fails(message_unseal(&pb__job_record__descriptor, sealed, &error), ERROR_UNAVAILABLE,
                 "upgrade");
    free(sealed.data);
}

static bool reseal(const Pb__Manifest *manifest, struct error *error)
{
    struct blob sealed = message_seal(manifest);
    void *unsealed = message_unseal(&pb__manifest__descriptor, sealed, error);
    bool sound = unsealed != NULL;
    message_free(unsealed);
    free(sealed.data);
    return sound;
}

TEST(a_sealed_record_that_makes_no_sense_is_damaged)
{
    struct error error;
    Pb__Position position = MESSAGE(position);
    Pb__Checkpoint checkpoint = MESSAGE(checkpoint, .position = &position, .world_size = 1);
    Pb__Holding holding = MESSAGE(holding, .n_parts = 1, .parts = &(uint32_t){UINT32_MAX});
    Pb__CommitRecord commit = MESSAGE(commit_record, .checkpoint = &checkpoint, .n_holdings = 1,
                                      .holdings = &(Pb__Holding *){&holding});
    Pb__Entry entry = MESSAGE(entry, .directory = true, .bytes = 1);
    Pb__Manifest manifest =
        MESSAGE(manifest, .commit = &commit, .n_entries = 1, .entries = &(Pb__Entry *){&entry});
    position.epoch = INT64_MAX;
    checkpoint.world_size = UINT32_MAX;

    assert_fails(reseal(&manifest, &error), ERROR_LOST, "Checkpoint in it makes no sense");
    checkpoint.world_size = LIMIT_WORLD_SIZE;
    assert_fails(reseal(&manifest, &error), ERROR_LOST, "Position in it");
    position = (Pb__Position)MESSAGE(position, .epoch = INITIAL_EPOCH, .has_step = true);
    assert_fails(reseal(&manifest, &error), ERROR_LOST, "Position in it");
    position.epoch = INT64_MAX - 1;
    assert_fails(reseal(&manifest, &error), ERROR_LOST, "Holding in it");
    holding.parts[0] = LIMIT_WORLD_SIZE;
    assert_fails(reseal(&manifest, &error), ERROR_LOST, "Entry in it");
    entry.bytes = 0;
    assert_succeeds(reseal(&manifest, &error));
}

/* Stores depend on this never changing. */
TEST(a_job_key_is_a_hint_and_a_hash)
{
    struct job job;
    struct job same;
    job_init(&job, 0, "../x");
    ck_assert_str_eq(job.key.text, "___x-bd15ffc83bbfd04de92d0c4f2d7e1749");
    ck_assert(job_init_from_key(&same, 0, job.key.text) && job_equal(&job, &same));
    job_init(&same, 0, "__/x");
    ck_assert(!job_equal(&job, &same));
    ck_assert(!job_init_from_key(&same, 0, "lost+found"));
}

TEST(only_our_own_names_are_taken_for_checkpoints)
{
    struct checkpoint_ref ref;
    ck_assert(layout_parse_checkpoint("00000012-3", &ref) && ref.id == 12 && ref.attempt == 3);
    ck_assert(layout_parse_checkpoint("00000012-3.2", &ref) && ref.attempt == 3 &&
              ref.generation == 2);
    const char *const others[] = {
        "", "12-3", "00000012", "00000012-3.bak", "00000012-03", "00000012-3.0"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        ck_assert_msg(!layout_parse_checkpoint(others[i], &ref), "%s", others[i]);
}

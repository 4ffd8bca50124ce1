/* The limits that a system test could reach only by the clock, or at great cost. */
#include "common/scope.h"
#include "daemon/catalog/listings.h"
#include "daemon/core/core.h"
#include "daemon/core/replica/local_job.h"
#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/model/ledger.h"
#include "daemon/net/rate_limit.h"
#include "proto/protocol.h"
#include "tests/unit/unit.h"

enum {
    START_MS = 1000 * 1000,
    SECONDS = 10,
};

/* Gives how many requests get through in this millisecond. */
static unsigned flood(struct user_rate_limit *user, struct token_bucket *own, uint64_t *free_at_ms,
                      uint64_t now_ms)
{
    unsigned count = 0;
    for (; *free_at_ms <= now_ms; count++)
        *free_at_ms = now_ms + rate_limit_request_ms(user, own, now_ms);
    return count;
}

TEST(a_flood_is_held_to_its_rate_and_delays_no_heartbeat_of_the_same_user)
{
    struct user_rate_limit user = {0};
    struct token_bucket flooder = {0};
    struct token_bucket worker = {0};
    uint64_t free_at_ms = 0;
    unsigned count = 0;
    for (uint64_t now_ms = START_MS; now_ms < START_MS + SECONDS * 1000; now_ms++) {
        count += flood(&user, &flooder, &free_at_ms, now_ms);
        if (now_ms % 100 == 0)
            ck_assert_uint_eq(rate_limit_request_ms(&user, &worker, now_ms), 0);
    }
    ck_assert_uint_ge(count, SECONDS * LIMIT_USER_REQUEST_RATE);
    ck_assert_uint_le(count, (SECONDS + 1) * (LIMIT_USER_REQUEST_RATE + LIMIT_OWN_REQUEST_RATE));
}

TEST(connections_past_the_burst_wait_in_order_and_then_are_refused_at_no_cost)
{
    struct user_rate_limit user = {0};
    uint64_t wait_ms;
    for (int i = 0; i < LIMIT_CONNECT_BURST; i++)
        ck_assert(rate_limit_connection(&user, START_MS, &wait_ms) && wait_ms == 0);
    for (uint64_t turn = 1; turn <= LIMIT_CONNECT_RATE * LIMIT_CONNECT_WAIT_MS / 1000; turn++)
        ck_assert(rate_limit_connection(&user, START_MS, &wait_ms) &&
                  wait_ms == turn * 1000 / LIMIT_CONNECT_RATE);
    for (int i = 0; i < LIMIT_CONNECT_BURST; i++)
        ck_assert(!rate_limit_connection(&user, START_MS, &wait_ms));
    ck_assert(rate_limit_connection(&user, START_MS + 1, &wait_ms));
    ck_assert(!rate_limit_is_idle(&user, START_MS + LIMIT_CONNECT_WAIT_MS));
    ck_assert(rate_limit_is_idle(&user, START_MS + SECONDS * 1000));
}

static struct query *submitted[4 * LIMIT_LISTINGS];
static size_t submitted_count, answered_count;

static void note_submitted(struct catalog *catalog, struct query *query)
{
    (void)catalog;
    submitted[submitted_count++] = query;
}

static void leave_open(struct catalog *catalog)
{
    (void)catalog;
}

static void note_answered(void *count, struct query *query)
{
    ++*(size_t *)count;
    query_free(query);
}

static struct query *ask(struct catalog *catalog, enum query_kind kind, const char *key)
{
    struct query *query = query_new(kind, 0, memory_copy_text(key));
    query->answered = note_answered;
    query->context = &answered_count;
    catalog->submit(catalog, query);
    return query;
}

static void answer(size_t index, enum error_code code)
{
    submitted[index]->error.code = code;
    submitted[index]->answered(submitted[index]->context, submitted[index]);
}

TEST(one_users_listings_take_turns_and_all_else_passes_them)
{
    struct catalog inner = {note_submitted, leave_open, leave_open};
    struct catalog *catalog = listings_limit(&inner);
    struct query *listings[2 * LIMIT_LISTINGS];
    for (size_t i = 0; i < COUNT_OF(listings); i++)
        listings[i] = ask(catalog, QUERY_LIST, i % 2 ? "jobs/1/" : "jobs/1/key/");
    ck_assert_uint_eq(submitted_count, LIMIT_LISTINGS);
    ask(catalog, QUERY_SWAP, "jobs/1/key/job");
    ask(catalog, QUERY_LIST, "jobs/10/");
    ck_assert_uint_eq(submitted_count, LIMIT_LISTINGS + 2);

    answer(0, ERROR_NONE);
    ck_assert_uint_eq(submitted_count, LIMIT_LISTINGS + 3);
    ck_assert_ptr_eq(submitted[submitted_count - 1], listings[LIMIT_LISTINGS]);
    answer(1, ERROR_UNAVAILABLE);
    ck_assert_uint_eq(submitted_count, COUNT_OF(listings) + 2);
    for (size_t i = 2; i < submitted_count; i++)
        answer(i, ERROR_NONE);
    ck_assert_uint_eq(answered_count, submitted_count);
    catalog->close(catalog);
}

TEST(a_job_that_is_full_still_has_room_for_backups)
{
    struct error error = {0};
    struct ledger ledger = {.count = LIMIT_CHECKPOINTS - 1};
    assert_succeeds(ledger_has_room(&ledger, "epochs", &error));
    ledger.count++;
    assert_fails(ledger_has_room(&ledger, "epochs", &error), ERROR_NO_SPACE, "limit is 100000");
    assert_succeeds(ledger_has_room(&ledger, BACKUP_SERIES, &error));
    ledger.count += LIMIT_SPARE_BACKUPS;
    assert_fails(ledger_has_room(&ledger, BACKUP_SERIES, &error), ERROR_NO_SPACE, "is 101000");
}

TEST(a_user_at_the_limit_of_jobs_can_add_none_and_others_can)
{
    struct error error = {0};
    struct core *core = core_new(&(struct core_settings){.node_name = "alpha"});
    struct job job;
    for (int i = 0; i < LIMIT_JOBS; i++) {
        scoped_memory char *name = memory_format("%d", i);
        job_init(&job, 1, name);
        local_job_open(core, &job);
    }
    assert_succeeds(local_jobs_have_room(core, &job, &error));
    job_init(&job, 1, "one more");
    assert_fails(local_jobs_have_room(core, &job, &error), ERROR_NO_SPACE, "limit of 10000 jobs");
    job_init(&job, 2, "one more");
    assert_succeeds(local_jobs_have_room(core, &job, &error));
    core_free(core);
}

static bool unseal_with_file(uint64_t bytes, size_t checksums, struct error *error)
{
    Pb__Checkpoint checkpoint = MESSAGE(checkpoint, .series = "", .fingerprint = "",
                                        .position = &(Pb__Position)PB__POSITION__INIT);
    Pb__CommitRecord commit = MESSAGE(commit_record, .checkpoint = &checkpoint, .reason = "");
    struct task task = {.part.commit = &commit};
    checksum sums[2] = {0};
    Pb__Entry entry = manifest_entry_of(
        "file", 0, bytes, &(struct blob){(uint8_t *)sums, checksums * sizeof(checksum)});
    Pb__Manifest manifest = manifest_of(&task);
    manifest.entries = &(Pb__Entry *){&entry};
    manifest.n_entries = 1;
    struct blob sealed = message_seal(&manifest);
    Pb__Manifest *unsealed = manifest_unseal(sealed, error);
    bool sound = unsealed != NULL;
    message_free(unsealed);
    free(sealed.data);
    return sound;
}

TEST(a_manifest_cannot_claim_a_size_that_it_has_no_checksums_for)
{
    struct error error = {0};
    assert_succeeds(unseal_with_file(BLOCK_BYTES + 1, 2, &error));
    assert_fails(unseal_with_file(BLOCK_BYTES + 1, 1, &error), ERROR_LOST, "does not agree");
    assert_fails(unseal_with_file(LIMIT_PART_BYTES, 2, &error), ERROR_LOST, "does not agree");
    assert_fails(unseal_with_file(UINT64_MAX, 0, &error), ERROR_LOST, "more than 16 TiB");
}

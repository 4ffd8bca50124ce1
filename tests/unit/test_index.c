#include <stdio.h>

#include "daemon/io/fs.h"
#include "daemon/model/change.h"
#include "daemon/model/index.h"
#include "daemon/store/index.h"
#include "tests/unit/unit.h"

static struct error error;
static struct store store = {.path = "here"};
static struct job job;
static struct ledger ledger = {.catalog = 7};
static struct ids changed;

static void set_up(void)
{
    store.fd = open(".", O_RDONLY | O_DIRECTORY);
    job_init(&job, 1, "job");
    ledger.record = message_copy(&(Pb__JobRecord)MESSAGE(job_record, .format = RECORD_FORMAT,
                                                         .name = job.name, .fingerprint = ""));
}

static void note_change(uint64_t id)
{
    ids_add(&changed, id);
    ledger.record->sequence++;
    ledger.record->commit_count = (uint32_t)ledger.count;
}

static void put(uint64_t id, Pb__Condition condition)
{
    Pb__Checkpoint checkpoint = MESSAGE(checkpoint, .id = id, .series = id % 2 ? "odd" : "even",
                                        .position = &(Pb__Position)PB__POSITION__INIT);
    ledger_put(&ledger, message_copy(&(Pb__CommitRecord)MESSAGE(
                            commit_record, .checkpoint = &checkpoint, .condition = condition)));
    note_change(id);
}

static void drop(uint64_t id)
{
    ledger_drop(&ledger, &(struct ids){&id, 1});
    note_change(id);
}

static bool write_index(Pb__JobIndex *index)
{
    bool is_written = store_write_index(&store, &(struct task){.job = job, .index = index}, &error);
    message_free(index);
    return is_written;
}

/* Returns the base of the changes that follow. */
static uint64_t write_whole(void)
{
    assert_succeeds(write_index(index_of(&ledger)));
    ids_clear(&changed);
    return ledger.record->sequence;
}

static bool write_changes(uint64_t base)
{
    return write_index(index_of_changes(&ledger, base, &changed));
}

static void assert_stored(const Pb__JobIndex *expected)
{
    Pb__JobIndex *stored;
    assert_succeeds(store_read_index(&store, &job, &stored, &error));
    ck_assert(expected ? stored && message_equal(stored, expected) : !stored);
    message_free(stored);
}

static void assert_is_current(void)
{
    Pb__JobIndex *expected = index_of(&ledger);
    assert_stored(expected);
    message_free(expected);
}

static const char *path_with(const char *suffix)
{
    static char path[256];
    snprintf(path, sizeof path, "marks/1/%s%s", job.key.text, suffix);
    return path;
}

static uint64_t write_base_and_changes(void)
{
    set_up();
    for (uint64_t id = 1; id <= 3; id++)
        put(id, PB__CONDITION__GOOD);
    uint64_t base = write_whole();
    put(2, PB__CONDITION__REJECTED);
    assert_succeeds(write_changes(base));
    return base;
}

TEST(changes_and_their_base_read_as_the_whole_index)
{
    uint64_t base = write_base_and_changes();
    unsigned seed = 1;
    for (int i = 0; i < 60; i++) {
        uint64_t id = 1 + (uint64_t)rand_r(&seed) % 8;
        if (rand_r(&seed) % 2)
            put(id, rand_r(&seed) % 3);
        else
            drop(id);
        if (i % 10 == 9)
            base = write_whole();
        else
            assert_succeeds(write_changes(base));
        assert_is_current();
    }
    ck_assert(access(path_with(".base"), F_OK) < 0);
}

TEST(changes_to_another_index_are_not_written)
{
    uint64_t base = write_base_and_changes();
    assert_fails(write_changes(base + 1), ERROR_LOST, "not as it was left");
    write_whole();
    assert_fails(write_changes(base), ERROR_LOST, "not as it was left");
    assert_is_current();
}

TEST(changes_without_their_own_base_are_no_index)
{
    write_base_and_changes();
    ck_assert(rename(path_with(".base"), "old") == 0);
    assert_stored(NULL);

    uint64_t base = write_whole();
    put(1, PB__CONDITION__REJECTED);
    assert_succeeds(write_changes(base));
    ck_assert(rename("old", path_with(".base")) == 0);
    assert_stored(NULL);
}

TEST(a_reader_of_format_1_refuses_changes)
{
    write_base_and_changes();
    struct blob sealed;
    ck_assert(fs_read_file(store.fd, path_with(""), SIZE_MAX, &sealed));
    assert_fails(message_unseal(&pb__job_index__descriptor, sealed, &error), ERROR_UNAVAILABLE,
                 "format 2");
    free(sealed.data);
}

static const struct {
    bool is_final, is_commit, was_finished, needs_index;
} changes[] = {
    {false, false, false, false},
    {true, false, false, true},
    {true, true, false, false},
    {true, true, true, true},
};

TEST_EACH(what_no_manifest_shows_to_a_rebuild_needs_an_index, COUNT_OF(changes))
{
    set_up();
    ledger.record->finished = changes[_i].was_finished;
    struct change change;
    change_begin(&change, &job, &ledger);
    if (changes[_i].is_final)
        change_make_final(&change);
    change.record.last_id += changes[_i].is_commit;
    ck_assert(change_needs_index(&change) == changes[_i].needs_index);
    query_free(change.query);
}

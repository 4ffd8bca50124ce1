/*
 * The contract of daemon/model/query.h, for the catalog in the settings file $EPOCHD_TEST_CONFIG.
 * It must have an identity. Each test keeps to keys of its own.
 */
#include "common/scope.h"
#include "common/text.h"
#include "daemon/catalog/open.h"
#include "daemon/config/file.h"
#include "daemon/config/load.h"
#include "tests/unit/unit.h"

#define scoped_query SCOPED(free_query) struct query *

static uv_loop_t loop;
static struct config config;
static struct key key;
static struct connector *connector;
static struct catalog *catalog;
static char prefix[32];

static void free_query(struct query **query)
{
    query_free(*query);
}

static void answered(void *context, struct query *query)
{
    (void)context;
    query->owner = query;
}

static void open_catalog(void)
{
    struct error error;
    ck_assert(uv_loop_init(&loop) == 0);
    config_set_defaults(&config);
    assert_succeeds(config_read_file(&config, getenv("EPOCHD_TEST_CONFIG"), &error));
    assert_succeeds(!*config.key_file || key_read(config.key_file, &key, &error));
    text_format(prefix, sizeof prefix, "test/%d/", getpid());
    connector = connector_new(&loop, &key, (int64_t)config.failure_timeout_ms);
    catalog = catalog_open(&loop, &config, connector, &error);
    assert_succeeds(catalog);
}

static void close_catalog(void)
{
    connector_free(connector);
    catalog->close(catalog);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert(uv_loop_close(&loop) == 0);
}

static struct query *submit(struct query *query)
{
    query->answered = answered;
    catalog->submit(catalog, query);
    ck_assert(!query->owner);
    return query;
}

static struct query *await(struct query *query)
{
    while (!query->owner)
        uv_run(&loop, UV_RUN_ONCE);
    return query;
}

static struct query *new_query(enum query_kind kind, const char *name, int64_t revision)
{
    struct query *query = query_new(kind, 0, memory_format("%s%s", prefix, name));
    query->revision = revision;
    return query;
}

static void add_edit(struct query *swap, int kind, const char *name, const char *value)
{
    struct blob blob = {(uint8_t *)memory_copy_text(value), strlen(value)};
    query_add_edit(
        swap,
        (struct edit){.kind = kind, .key = memory_format("%s%s", prefix, name), .value = blob});
}

static struct query *new_put(const char *name, int64_t revision, const char *value)
{
    struct query *swap = new_query(QUERY_SWAP, name, revision);
    add_edit(swap, EDIT_PUT, name, value);
    return swap;
}

static int64_t apply(struct query *given)
{
    scoped_query swap = await(submit(given));
    ck_assert_msg(!swap->error.code, "%s", swap->error.text);
    return swap->revision;
}

static void assert_lists(const char *start, const char *expected)
{
    scoped_query list = await(submit(new_query(QUERY_LIST, start, 0)));
    char found[256] = "";
    for (const struct row *row = list->rows; row < list->rows + list->row_count; row++)
        text_append(found, sizeof found, "%s=%.*s ", row->key + strlen(prefix),
                    (int)row->value.size, (const char *)row->value.data);
    ck_assert_msg(!list->error.code, "%s", list->error.text);
    ck_assert_str_eq(found, expected);
}

TEST(a_swap_on_a_stale_revision_changes_nothing)
{
    open_catalog();
    int64_t first = apply(new_put("job", REVISION_NONE, "1"));
    ck_assert_int_gt(apply(new_put("job", first, "2")), first);
    const int64_t stale[] = {REVISION_NONE, first};
    for (size_t i = 0; i < COUNT_OF(stale); i++) {
        scoped_query swap = new_put("job", stale[i], "3");
        add_edit(swap, EDIT_PUT, "other", "3");
        ck_assert(await(submit(swap))->error.code == ERROR_FENCED && !swap->in_doubt);
    }
    assert_lists("", "job=2 ");
    close_catalog();
}

TEST(revisions_rise_across_keys)
{
    open_catalog();
    int64_t first = apply(new_put("job", REVISION_NONE, "1"));
    ck_assert_int_gt(apply(new_put("other", REVISION_NONE, "1")), first);
    close_catalog();
}

TEST(of_swaps_that_race_one_wins)
{
    open_catalog();
    struct query *swaps[8];
    for (size_t i = 0; i < COUNT_OF(swaps); i++)
        swaps[i] = submit(new_put("job", REVISION_NONE, "mine"));
    int winners = 0;
    for (size_t i = 0; i < COUNT_OF(swaps); i++) {
        scoped_query swap = await(swaps[i]);
        winners += swap->error.code != ERROR_FENCED;
    }
    ck_assert_int_eq(winners, 1);
    close_catalog();
}

TEST(lists_and_deletions_keep_to_their_prefix_and_last)
{
    open_catalog();
    struct query *swap = new_put("a", REVISION_NONE, "0");
    const char *const keys[] = {"a/é", "a/2", "a/10", "a0", "a%", "b/1"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        add_edit(swap, EDIT_PUT, keys[i], "x");
    int64_t revision = apply(swap);
    assert_lists("a/", "a/10=x a/2=x a/é=x ");

    swap = new_put("a", revision, "1");
    add_edit(swap, EDIT_DELETE_PREFIX, "a/", "");
    add_edit(swap, EDIT_DELETE, "b", "");
    add_edit(swap, EDIT_DELETE, "a%", "");
    apply(swap);
    close_catalog();
    open_catalog();
    assert_lists("", "a=1 a0=x b/1=x ");
    close_catalog();
}

TEST(a_watch_ends_with_a_change_or_with_its_time)
{
    open_catalog();
    int64_t revision = apply(new_put("job", REVISION_NONE, "1"));
    scoped_query patient = new_query(QUERY_WATCH, "job", revision);
    scoped_query brief = new_query(QUERY_WATCH, "job", revision);
    patient->wait_ms = 3600000;
    brief->wait_ms = 10;
    submit(patient);
    ck_assert_int_eq(query_found_revision(await(submit(brief))), revision);
    apply(new_put("job2", REVISION_NONE, "1"));
    ck_assert(!patient->owner);

    revision = apply(new_put("job", revision, "2"));
    ck_assert_int_eq(query_found_revision(await(patient)), revision);
    close_catalog();
}

TEST(an_interruption_ends_a_watch)
{
    open_catalog();
    scoped_query watch = new_query(QUERY_WATCH, "job", REVISION_NONE);
    watch->wait_ms = 3600000;
    submit(watch);
    apply(new_put("other", REVISION_NONE, "1"));
    catalog->interrupt(catalog);
    ck_assert_uint_eq(await(watch)->row_count, 0);
    close_catalog();
}

TEST(a_long_list_of_any_bytes_comes_back_whole)
{
    enum {
        SWAPS = 7,
        ROWS = SWAPS * (QUERY_MAX_EDITS - 1),
    };
    uint8_t bytes[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        bytes[i] = (uint8_t)i;
    open_catalog();
    int64_t revision = REVISION_NONE;
    for (size_t row = 0; row < ROWS;) {
        struct query *swap = new_put("job", revision, "1");
        for (; swap->edit_count < QUERY_MAX_EDITS; row++)
            query_add_edit(swap, (struct edit){EDIT_PUT,
                                               memory_format("%srow/%04zu", prefix, row),
                                               {memory_copy(bytes, row), row}});
        revision = apply(swap);
    }
    scoped_query list = await(submit(new_query(QUERY_LIST, "row/", 0)));
    ck_assert_uint_eq(list->row_count, ROWS);
    for (size_t row = 0; row < ROWS; row++) {
        ck_assert_uint_eq(list->rows[row].value.size, row);
        ck_assert(memcmp(list->rows[row].value.data, bytes, row) == 0);
    }
    close_catalog();
}

TEST(a_listing_of_groups_has_the_first_key_of_each)
{
    open_catalog();
    /* Longer than a page of etcd's. */
    for (int swaps = 0; swaps < 3; swaps++) {
        struct query *swap = new_query(QUERY_SWAP, "none", REVISION_NONE);
        for (int i = 0; i < QUERY_MAX_EDITS; i++) {
            scoped_memory char *name = memory_format("a/series/%d-%d", swaps, i);
            add_edit(swap, EDIT_PUT, name, "1");
        }
        apply(swap);
    }
    const char *names[] = {"a-b/job", "a/job", "a0/job", "b/job"};
    int64_t revisions[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        revisions[i] = apply(new_put(names[i], REVISION_NONE, "1"));

    scoped_query list = new_query(QUERY_LIST, "", 0);
    list->group_depth = 3;
    ck_assert_uint_eq(await(submit(list))->row_count, COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ck_assert_str_eq(list->rows[i].key + strlen(prefix), names[i]);
        ck_assert(list->rows[i].revision == revisions[i] && list->rows[i].value.size == 0);
    }
    close_catalog();
}

TEST(a_query_for_another_catalog_is_refused)
{
    open_catalog();
    scoped_query identity = await(submit(query_new(QUERY_LIST, 0, memory_copy_text(IDENTITY_KEY))));
    char digits[32] = "";
    memcpy(digits, identity->rows[0].value.data, identity->rows[0].value.size);
    struct query *own = new_put("job", REVISION_NONE, "1");
    own->catalog = strtoull(digits, NULL, 10);
    int64_t revision = apply(own);

    for (enum query_kind kind = QUERY_LIST; kind <= QUERY_SWAP; kind++) {
        scoped_query foreign = new_put("job", revision, "2");
        foreign->kind = kind;
        foreign->catalog = 2;
        ck_assert(strstr(await(submit(foreign))->error.text, "wiped or replaced"));
        ck_assert(foreign->row_count == 0 && !foreign->in_doubt);
    }
    assert_lists("", "job=1 ");
    close_catalog();
}

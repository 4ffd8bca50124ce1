/* The contract of daemon/core/query.h. */
#include "daemon/catalog/catalog.h"
#include "proto/scope.h"
#include "proto/text.h"
#include "tests/unit/unit.h"

#define scoped_query SCOPED(free_query) struct query *

static uv_loop_t loop;
static struct catalog *catalog;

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
    catalog = catalog_open_embedded(&loop, ".", answered, NULL, &error);
    assert_succeeds(catalog);
}

static void close_catalog(void)
{
    catalog->close(catalog);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert(uv_loop_close(&loop) == 0);
}

static struct query *submit(struct query *query)
{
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

static struct query *new_query(enum query_kind kind, const char *key, int64_t revision)
{
    struct query *query = query_new(kind, memory_copy_text(key));
    query->revision = revision;
    return query;
}

static void add_edit(struct query *swap, int kind, const char *key, const char *value)
{
    struct blob blob = {(uint8_t *)memory_copy_text(value), strlen(value)};
    query_add_edit(swap, (struct edit){.kind = kind, .key = memory_copy_text(key), .value = blob});
}

static struct query *new_put(const char *key, int64_t revision, const char *value)
{
    struct query *swap = new_query(QUERY_SWAP, key, revision);
    add_edit(swap, EDIT_PUT, key, value);
    return swap;
}

static int64_t apply(struct query *given)
{
    scoped_query swap = await(submit(given));
    ck_assert_msg(!swap->error.code, "%s", swap->error.text);
    return swap->revision;
}

static void assert_lists(const char *prefix, const char *expected)
{
    scoped_query list = await(submit(new_query(QUERY_LIST, prefix, 0)));
    char found[256] = "";
    for (const struct row *row = list->rows; row < list->rows + list->row_count; row++)
        text_append(found, sizeof found, "%s=%.*s ", row->key, (int)row->value.size,
                    (const char *)row->value.data);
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

/*
 * A query travels to the catalog, takes effect at one moment, and travels back. Queries overtake
 * each other, and a swap that has been sent takes effect even if its daemon has crashed since.
 */
#include "tests/sim/catalog.h"

#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/faults.h"
#include "tests/sim/history.h"
#include "tests/sim/plan.h"
#include "tests/sim/trace.h"

/* A query in flight. That of a crashed daemon stays, since the core's memory hangs from it. */
struct asking {
    struct list in_all, in_watchers;
    struct daemon *daemon;
    struct query *query;
    unsigned refs;
};

static struct {
    struct row *rows; /* in order */
    size_t count;
    int64_t revision;
    struct list askings, watchers;
    int64_t cut_until_ms[MOST_HOSTS];
    uint64_t bytes_read, job_rows_read;
} catalog = {.askings = {&catalog.askings, &catalog.askings},
             .watchers = {&catalog.watchers, &catalog.watchers}};

/* Where the key is, or would go. */
static size_t place_of(const char *key)
{
    size_t first = 0;
    for (size_t beyond = catalog.count; first < beyond;) {
        size_t middle = first + (beyond - first) / 2;
        if (strcmp(catalog.rows[middle].key, key) < 0)
            first = middle + 1;
        else
            beyond = middle;
    }
    return first;
}

static const struct row *find(const char *key)
{
    size_t place = place_of(key);
    return place < catalog.count && strcmp(catalog.rows[place].key, key) == 0 ? &catalog.rows[place]
                                                                              : NULL;
}

static int64_t revision_of(const char *key)
{
    const struct row *row = find(key);
    return row ? row->revision : REVISION_NONE;
}

static struct blob copy_blob(struct blob blob)
{
    return (struct blob){memory_copy(blob.data, blob.size), blob.size};
}

static void apply(const struct edit *edit)
{
    size_t place = place_of(edit->key);
    while (place < catalog.count && edit_covers(edit, catalog.rows[place].key)) {
        struct row *row = &catalog.rows[place];
        free(row->key);
        free(row->value.data);
        memmove(row, row + 1, (--catalog.count - place) * sizeof *row);
    }
    if (edit->kind != EDIT_PUT)
        return;
    array_append(catalog.rows, catalog.count, (struct row){0});
    struct row *row = &catalog.rows[place];
    memmove(row + 1, row, (catalog.count - 1 - place) * sizeof *row);
    *row = (struct row){memory_copy_text(edit->key), copy_blob(edit->value), catalog.revision};
}

/* etcd refuses such a swap. */
static void check_edits_are_apart(const struct query *swap)
{
    for (size_t i = 0; i < swap->edit_count; i++)
        for (size_t j = 0; j < swap->edit_count; j++)
            require(i == j || !edit_covers(&swap->edits[i], swap->edits[j].key),
                    "progress: two edits of a swap touch %s", swap->edits[j].key);
}

static void swap(struct query *query)
{
    check_edits_are_apart(query);
    if (revision_of(query->key) != query->revision) {
        error_set(&query->error, ERROR_FENCED, "%s has changed", query->key);
        return;
    }
    query->revision = ++catalog.revision;
    for (size_t i = 0; i < query->edit_count; i++)
        apply(&query->edits[i]);
}

static void read_rows(struct query *query)
{
    struct edit range = {query->kind == QUERY_LIST ? EDIT_DELETE_PREFIX : EDIT_DELETE, query->key};
    for (size_t i = place_of(query->key);
         i < catalog.count && edit_covers(&range, catalog.rows[i].key); i++) {
        const struct row *row = &catalog.rows[i];
        struct blob value = query->group_depth ? (struct blob){0} : row->value;
        if (query_wants_row(query, row->key))
            query_add_row(
                query, (struct row){memory_copy_text(row->key), copy_blob(value), row->revision});
    }
}

static bool is_meant(const struct query *query)
{
    if (!query->catalog)
        return true;
    const struct row *row = find(IDENTITY_KEY);
    scoped_memory char *identity = query_identity(query->catalog);
    return row && row->value.size == strlen(identity) &&
           memcmp(row->value.data, identity, row->value.size) == 0;
}

void catalog_execute(struct query *query)
{
    if (!is_meant(query))
        query_refuse(query);
    else if (query->kind == QUERY_SWAP)
        swap(query);
    else
        read_rows(query);
}

uint64_t catalog_bytes_read(void)
{
    return catalog.bytes_read;
}

uint64_t catalog_job_rows_read(void)
{
    return catalog.job_rows_read;
}

static int64_t latency(void)
{
    return chance_between(0, plan.query_ms) + fault_delay(FAULT_SLOW_QUERY);
}

static int64_t cut_until(const struct host *host)
{
    return host->index < MOST_HOSTS ? catalog.cut_until_ms[host->index] : 0;
}

static void unref(struct asking *asking)
{
    if (--asking->refs > 0)
        return;
    list_remove(&asking->in_all);
    free(asking);
}

static void deliver(void *subject)
{
    struct asking *asking = subject;
    struct query *query = asking->query;
    if (!asking->daemon->alive)
        return;
    trace(asking->daemon->host->name, "is answered on %s: %zu rows %s", query->key,
          query->row_count, query->error.code ? query->error.text : "");
    if (query->kind != QUERY_WATCH)
        faults_notice_activity(asking->daemon->host);
    daemon_feed(asking->daemon, &(struct event){.kind = EVENT_QUERY_DONE, .query = query});
    unref(asking);
}

static void answer(struct asking *asking, int64_t after_ms)
{
    list_remove(&asking->in_watchers);
    agenda_add(now_ms() + after_ms + latency(), &asking->daemon->awake_ms, deliver, asking);
}

static void refuse(struct asking *asking, int64_t after_ms, const char *why)
{
    error_set(&asking->query->error, ERROR_UNAVAILABLE, "the catalog %s", why);
    answer(asking, after_ms);
}

static void answer_read(struct asking *asking)
{
    struct query *query = asking->query;
    if (cut_until(asking->daemon->host) > now_ms()) {
        refuse(asking, 0, "went out of reach");
        return;
    }
    catalog_execute(query);
    for (size_t i = 0; i < query->row_count; i++)
        catalog.bytes_read += query->rows[i].value.size;
    catalog.job_rows_read += text_after("jobs/", query->key) ? query->row_count : 0;
    answer(asking, 0);
}

static void execute_swap(const struct daemon *daemon, struct query *query, bool in_doubt)
{
    catalog_execute(query);
    trace(daemon->host->name, "swaps %s%s", query->key, query->error.code ? " in vain" : "");
    history_see_swap(daemon, query, in_doubt);
    list_each (struct asking, watcher, &catalog.watchers, in_watchers)
        if (!query->error.code && query_edits_key(query, watcher->query->key))
            answer_read(watcher);
}

static void execute_late(void *subject)
{
    struct asking *late = subject;
    execute_swap(late->daemon, late->query, true);
    query_free(late->query);
    free(late);
}

static void postpone(const struct asking *asking)
{
    const struct query *query = asking->query;
    struct asking *late = memory_new(struct asking);
    late->daemon = asking->daemon;
    late->query = query_new(QUERY_SWAP, query->catalog, memory_copy_text(query->key));
    late->query->revision = query->revision;
    for (size_t i = 0; i < query->edit_count; i++) {
        const struct edit *edit = &query->edits[i];
        query_add_edit(late->query, (struct edit){edit->kind, memory_copy_text(edit->key),
                                                  copy_blob(edit->value)});
    }
    agenda_add(now_ms() + fault_duration(), NULL, execute_late, late);
}

static void answer_swap(struct asking *asking)
{
    struct query *query = asking->query;
    bool late = fault_befalls(FAULT_LATE_SWAP);
    query->in_doubt = late || fault_befalls(FAULT_LOST_REPLY);
    if (late)
        postpone(asking);
    else
        execute_swap(asking->daemon, query, query->in_doubt);
    if (query->in_doubt)
        refuse(asking, 0, "closed the connection");
    else
        answer(asking, 0);
}

static void end_watch(void *subject)
{
    struct asking *asking = subject;
    if (!list_is_empty(&asking->in_watchers))
        answer_read(asking);
    unref(asking);
}

static void arrive(void *subject)
{
    struct asking *asking = subject;
    struct query *query = asking->query;
    if (fault_befalls(FAULT_FAILED_QUERY)) {
        refuse(asking, 0, "has failed");
    } else if (query->kind == QUERY_SWAP) {
        answer_swap(asking);
    } else if (query->kind != QUERY_WATCH || revision_of(query->key) != query->revision) {
        answer_read(asking);
    } else if (asking->daemon->winding_down) {
        refuse(asking, 0, "is not watched by a daemon that is stopping");
    } else {
        list_append(&catalog.watchers, &asking->in_watchers);
        asking->refs++;
        agenda_add(now_ms() + query->wait_ms, NULL, end_watch, asking);
    }
}

/* A query waits for the catalog for as long as a restart may take. */
void catalog_submit(struct daemon *daemon, struct query *query)
{
    struct asking *asking = memory_new(struct asking);
    *asking = (struct asking){.daemon = daemon, .query = query, .refs = 1};
    list_append(&catalog.askings, &asking->in_all);
    list_init(&asking->in_watchers);
    int64_t clear_ms = later_of(now_ms(), cut_until(daemon->host));
    if (clear_ms - now_ms() > plan.failure_timeout_ms)
        refuse(asking, chance_between(0, plan.failure_timeout_ms), "is out of reach");
    else
        agenda_add(clear_ms + latency(), NULL, arrive, asking);
}

void catalog_interrupt(const struct daemon *daemon)
{
    list_each (struct asking, watcher, &catalog.watchers, in_watchers)
        if (watcher->daemon == daemon)
            refuse(watcher, 0, "is not watched by a daemon that is stopping");
}

void catalog_lose(void)
{
    apply(&(struct edit){EDIT_DELETE_PREFIX, ""});
    catalog.revision = REVISION_NONE;
    list_each (struct asking, watcher, &catalog.watchers, in_watchers)
        refuse(watcher, 0, "closed the connection");
    history_see_catalog_lost();
}

void catalog_cut_off(const struct host *host, int64_t until_ms)
{
    catalog.cut_until_ms[host->index] = later_of(cut_until(host), until_ms);
}

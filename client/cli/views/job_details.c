#include "client/cli/views/job_details.h"

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/job_json.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/checkpoint_view.h"
#include "client/cli/views/format.h"
#include "client/cli/views/job_health.h"
#include "client/cli/views/job_table.h"
#include "common/scope.h"
#include "proto/protocol.h"

enum {
    /* What fits on a screen beside the rest. --json has all. */
    MAX_RANKS = 16,
    MAX_EVENTS = 12,
};

static struct cell format_launch(const json_t *job)
{
    struct cell cell = format_state(json_object_get(job, "state"));
    if (job_json_is_live(job))
        cell_append(&cell, ", with %lld of %s", number_of(job, "workers"),
                    cell_of_count(number_of(job, "world_size"), "rank").text);
    cell_join(&cell, "; ", job_health_ranks(job));
    return cell;
}

static struct cell format_attempt(const json_t *job)
{
    return cell_of(STYLE_PLAIN, "%lld, started %s with its chief on %s", number_of(job, "attempt"),
                   format_age(json_object_get(job, "started")).text, text_of(job, "coordinator"));
}

/* "5 min ago: the cause". */
static struct cell format_cause(enum style style, const json_t *job, const char *kind,
                                const char *cause)
{
    const json_t *event = rows_find(json_object_get(job, "events"), "kind", kind);
    struct cell cell = format_age(json_object_get(event, "at"));
    cell_join(&cell, ": ", cell_of(style, "%s", *cause ? cause : text_of(event, "cause")));
    return cell;
}

static struct cell format_end(const json_t *job)
{
    bool has_ended = has_text(rows_last(json_object_get(job, "events")), "kind", "end");
    return has_ended ? format_cause(STYLE_PLAIN, job, "end", "") : cell_empty();
}

static struct cell format_restart(const json_t *job)
{
    return format_cause(STYLE_PLAIN, job, "restart", text_of(job, "restart_cause"));
}

static struct cell format_failure(const json_t *job)
{
    json_int_t count = number_of(job, "failed_saves");
    struct cell cell =
        format_cause(count ? STYLE_BAD : STYLE_PLAIN, job, "failure", text_of(job, "last_failure"));
    if (count > 1)
        cell_append(&cell, " (%lld in a row)", count);
    return cell;
}

static struct cell format_staged(const json_t *job)
{
    const json_t *staged = json_object_get(job, "staged");
    struct cell cell = job_table_staged(job);
    if (*cell.text)
        cell_append(&cell, " of \"%s\", %s; %s", text_of(staged, "series"),
                    format_age(json_object_get(staged, "at")).text,
                    number_of(job, "missing_ranks") ? "being committed"
                                                    : "in memory, and committed if a rank dies");
    return cell;
}

static struct cell format_kept(const json_t *job)
{
    return cell_of(STYLE_PLAIN, "%s, %s",
                   cell_of_count(number_of(job, "checkpoints"), "checkpoint").text,
                   cell_of_size(number_of(job, "bytes")).text);
}

static void print_troubled_ranks(const json_t *ranks)
{
    static const struct column columns[] = {
        {"RANK", "rank", format_plain, COLUMN_RIGHT},
        {"STATE", "state", format_state},
        {"FOR", "seconds", format_duration, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"NODE", "node", format_plain},
        {"PID", "pid", format_plain, COLUMN_RIGHT},
        {"AWAITED", "awaited", format_plain, COLUMN_OPTIONAL},
        {NULL},
    };
    json_auto_t *troubled = json_array();
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        json_t *rank = json_array_get(ranks, i);
        if ((is_true(rank, "awaited") || !has_text(rank, "state", "working")) &&
            count++ < MAX_RANKS)
            json_array_append(troubled, rank);
    }
    table_print_section(columns, troubled);
    if (count > MAX_RANKS)
        puts("More are in --json.");
}

static struct cell format_event(const json_t *event)
{
    static const struct {
        const char *kind, *verb;
        enum style style;
    } verbs[] = {{"start", "started", STYLE_PLAIN},
                 {"restart", "restarted", STYLE_WARNING},
                 {"failure", "", STYLE_BAD}, /* its cause says so */
                 {"end", "ended", STYLE_PLAIN},
                 {"finish", "finished", STYLE_GOOD}};
    struct cell cell = format_plain(json_object_get(event, "kind"));
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (has_text(event, "kind", verbs[i].kind))
            cell = cell_of(verbs[i].style, "%s", verbs[i].verb);
    if (has_text(event, "kind", "commit"))
        cell = cell_of(STYLE_PLAIN, "saved %s", format_checkpoint(event).text);
    if (has_value(event, "series") && !has_text(event, "series", BACKUP_SERIES))
        cell_append(&cell, " in \"%s\"", text_of(event, "series"));
    cell_join(&cell, ": ", format_plain(json_object_get(event, "cause")));
    if (number_of(event, "earlier"))
        cell_append(&cell, ", the last of %lld", number_of(event, "earlier") + 1);
    return cell;
}

static bool is_repeat(const json_t *event, const json_t *later)
{
    return later && number_of(event, "attempt") == number_of(later, "attempt") &&
           has_text(event, "kind", text_of(later, "kind"));
}

/* A run of saves, or of failures, is one line, so that they do not push out the restarts. */
static void print_events(const json_t *events)
{
    static const struct column columns[] = {
        {"TIME", "at", format_local_time},
        {"ATTEMPT", "attempt", format_plain, COLUMN_RIGHT},
        {"EVENT", NULL, format_event, COLUMN_NOTE},
        {NULL},
    };
    json_auto_t *lines = json_array();
    for (size_t i = json_array_size(events); i-- > 0;) {
        json_t *event = json_array_get(events, i);
        json_t *later = json_array_get(lines, 0);
        if (is_repeat(event, later))
            json_object_set_new(later, "earlier", json_integer(number_of(later, "earlier") + 1));
        else if (json_array_size(lines) < MAX_EVENTS)
            json_array_insert_new(lines, 0, json_copy(event));
        else
            break;
    }
    table_print_section(columns, lines);
}

void job_details_print(const json_t *job)
{
    static const struct column fields[] = {
        {"Job", "name", format_plain},
        {"User", NULL, format_owner},
        {"Safety", NULL, job_health_explain_safety},
        {"State", NULL, format_launch},
        {"Staged", NULL, format_staged},
        {"Waiting for", NULL, job_health_wait},
        {"Attempt", NULL, format_attempt},
        {"Ended", NULL, format_end},
        {"Last restart", NULL, format_restart},
        {"Last failed save", NULL, format_failure},
        {"Keeps", NULL, format_kept},
        {NULL},
    };
    table_print_record(fields, job);
    print_troubled_ranks(json_object_get(job, "ranks"));
    if (has_value(job, "checkpoint")) {
        putchar('\n');
        json_auto_t *checkpoint = json_copy(json_object_get(job, "checkpoint"));
        json_object_set(checkpoint, "down_nodes", json_object_get(job, "down_nodes"));
        checkpoint_view_print(checkpoint);
    }
    print_events(json_object_get(job, "events"));
}

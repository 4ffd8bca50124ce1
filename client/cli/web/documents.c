#include "client/cli/web/documents.h"

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/results/job_json.h"
#include "client/cli/views/format.h"
#include "client/cli/views/job_health.h"
#include "client/cli/views/job_table.h"

enum {
    /* A browser draws so many at once. The filter finds the others. */
    MOST_JOBS_SHOWN = 300,
    /* The events of a job take up to 50 KiB here. Of more jobs, only an opened one has them. */
    MOST_JOBS_WITH_EVENTS = MOST_JOBS_SHOWN,
    MOST_CHECKPOINTS = 1000,
};

/* The order of jobs. */
enum urgency {
    URGENCY_BAD,
    URGENCY_WARNING,
    URGENCY_LIVE,
    URGENCY_STOPPED,
    URGENCY_FINISHED,
    URGENCY_COUNT,
};

static enum urgency urgency_of(const json_t *job)
{
    if (job_health_needs_attention(job))
        return job_health_safety(job).style == STYLE_BAD || job_health_note(job).style == STYLE_BAD
                   ? URGENCY_BAD
                   : URGENCY_WARNING;
    if (job_json_is_live(job))
        return URGENCY_LIVE;
    return has_text(job, "state", "finished") ? URGENCY_FINISHED : URGENCY_STOPPED;
}

/* The page has a colour for each of these names. */
static json_t *phrase_of(struct cell cell)
{
    static const char *const tones[] = {
        [STYLE_PLAIN] = "plain", [STYLE_TITLE] = "plain",     [STYLE_FAINT] = "faint",
        [STYLE_GOOD] = "good",   [STYLE_NOTABLE] = "notable", [STYLE_WARNING] = "warning",
        [STYLE_BAD] = "bad"};
    return json_pack("{s:s, s:s}", "text", cell.text, "tone", tones[cell.style]);
}

static void add_words(json_t *job)
{
    json_object_set_new(job, "verdict", phrase_of(job_health_safety(job)));
    json_object_set_new(job, "explanation", phrase_of(job_health_explain_safety(job)));
    field_set_text(job, "copies_text", job_table_copies(job).text);
    json_object_set_new(job, "note", phrase_of(job_health_note(job)));
}

static struct cell key_of(const json_t *job)
{
    return cell_of(STYLE_PLAIN, "%lld/%s", number_of(job, "uid"), text_of(job, "name"));
}

/* Gives each job its row of the report, if it has one. */
static void add_costs(json_t *jobs, const json_t *report)
{
    json_auto_t *by_key = json_object();
    const json_t *costs = json_object_get(report, "jobs");
    for (size_t i = 0; i < json_array_size(costs); i++)
        json_object_set(by_key, key_of(json_array_get(costs, i)).text, json_array_get(costs, i));
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_t *job = json_array_get(jobs, i);
        json_object_set(job, "cost", json_object_get(by_key, key_of(job).text));
    }
}

/* Within each kind they keep their order, which is by name, so that rows seldom move. */
static void set_jobs(json_t *overview, const json_t *jobs)
{
    json_t *kinds[URGENCY_COUNT];
    for (size_t i = 0; i < URGENCY_COUNT; i++)
        kinds[i] = json_array();
    size_t live = 0;
    size_t troubled = 0;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_t *job = json_array_get(jobs, i);
        enum urgency urgency = urgency_of(job);
        json_array_append(kinds[urgency], job);
        field_set_flag(job, "trouble", urgency <= URGENCY_WARNING);
        troubled += is_true(job, "trouble");
        live += job_json_is_live(job);
    }
    field_set_number(overview, "job_count", json_array_size(jobs));
    field_set_number(overview, "live_count", live);
    field_set_number(overview, "trouble_count", troubled);
    for (size_t i = 0; i < URGENCY_COUNT; i++) {
        json_array_extend(field_get_or_add(overview, "jobs", json_array), kinds[i]);
        json_decref(kinds[i]);
    }
}

static bool is_sick(const json_t *node)
{
    return !has_text(node, "state", "up") || has_value(node, "problem") ||
           has_value(node, "archive_problem") || is_true(node, "awaits_rebuild");
}

/* Those that launches have failed on, in the report's order; then the sick; then the rest. */
static void set_nodes(json_t *overview, const json_t *nodes, const json_t *report)
{
    json_t *ordered = field_get_or_add(overview, "nodes", json_array);
    const json_t *costs = json_object_get(report, "nodes");
    for (size_t i = 0; i < json_array_size(costs); i++) {
        const char *name = text_of(json_array_get(costs, i), "name");
        json_t *member = rows_find(nodes, "name", name);
        json_t *node =
            member ? json_incref(member) : json_pack("{s:s, s:s}", "name", name, "state", "gone");
        json_object_set(node, "cost", json_array_get(costs, i));
        json_array_append_new(ordered, node);
    }
    json_auto_t *healthy = json_array();
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *node = json_array_get(nodes, i);
        if (!has_value(node, "cost"))
            json_array_append(is_sick(node) ? ordered : healthy, node);
    }
    json_array_extend(ordered, healthy);
}

static json_t *request_jobs(struct invocation *invocation, struct error *error)
{
    json_auto_t *jobs = requests_jobs(invocation, error);
    if (!jobs || json_array_size(jobs) > MOST_JOBS_WITH_EVENTS)
        return json_incref(jobs);
    return requests_job_details(invocation, error);
}

json_t *documents_overview(struct invocation *invocation, struct error *error)
{
    json_auto_t *status = requests_node_status(invocation, error);
    json_auto_t *jobs = status ? request_jobs(invocation, error) : NULL;
    json_auto_t *nodes = jobs ? requests_nodes(invocation, error) : NULL;
    json_auto_t *report = nodes ? requests_report(invocation, error) : NULL;
    if (!report)
        return NULL;
    json_t *overview = json_pack("{s:O}", "daemon", status);
    field_copy(overview, report, "total");
    add_costs(jobs, report);
    set_jobs(overview, jobs);
    set_nodes(overview, nodes, report);
    return overview;
}

static bool matches(const json_t *job, const char *text)
{
    return !*text || strcasestr(text_of(job, "name"), text) ||
           strcasestr(format_owner(job).text, text) || strcasestr(text_of(job, "state"), text) ||
           strcasestr(job_health_safety(job).text, text) ||
           (is_true(job, "trouble") && strcasecmp(text, "trouble") == 0);
}

json_t *documents_filter(json_t *overview, const char *text)
{
    const json_t *jobs = json_object_get(overview, "jobs");
    json_t *shown = json_array();
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_t *job = json_array_get(jobs, i);
        if (matches(job, text) && ++count <= MOST_JOBS_SHOWN) {
            add_words(job);
            json_array_append(shown, job);
        }
    }
    json_t *filtered = json_copy(overview);
    json_object_set_new(filtered, "jobs", shown);
    field_set_number(filtered, "match_count", count);
    return filtered;
}

json_t *documents_job(struct invocation *invocation, struct error *error)
{
    invocation_include_unusable(invocation);
    json_auto_t *checkpoints = requests_checkpoints(invocation, error);
    json_auto_t *jobs = checkpoints ? requests_job_details(invocation, error) : NULL;
    json_auto_t *nodes = jobs ? requests_nodes(invocation, error) : NULL;
    json_auto_t *report = nodes ? requests_report(invocation, error) : NULL;
    if (!report)
        return NULL;
    json_t *job = json_array_get(jobs, 0);
    if (!job) {
        error_set(error, ERROR_UNAVAILABLE, "the job's record cannot be read");
        return NULL;
    }
    add_words(job);
    add_costs(jobs, report);
    json_t *newest = json_array();
    size_t count = json_array_size(checkpoints);
    for (size_t i = count > MOST_CHECKPOINTS ? count - MOST_CHECKPOINTS : 0; i < count; i++)
        json_array_append(newest, json_array_get(checkpoints, i));
    return json_pack("{s:O, s:O, s:o, s:I}", "job", job, "nodes", nodes, "checkpoints", newest,
                     "checkpoint_count", (json_int_t)count);
}

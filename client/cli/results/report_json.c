#include "client/cli/results/report_json.h"

#include <sys/param.h>

#include "client/cli/json/field.h"
#include "client/cli/json/rows.h"
#include "client/cli/json/timestamp.h"
#include "common/scope.h"

/* All that can be added up. */
enum figure {
    LAUNCHES,
    FAILURES,
    REPEATS,
    LOST_STEPS,
    RUN,
    RESTORE,
    LOST,
    STALL,
    DOWN,
    FIGURES,
    FIRST_TIME = RUN
};

static const char *const names[FIGURES] = {
    [LAUNCHES] = "launches",     [FAILURES] = "failures", [REPEATS] = "repeated_failures",
    [LOST_STEPS] = "lost_steps", [RUN] = "run_seconds",   [RESTORE] = "restore_seconds",
    [LOST] = "lost_seconds",     [DOWN] = "down_seconds", [STALL] = "stall_seconds",
};

/* Times are in milliseconds. */
struct figures {
    double of[FIGURES];
};

json_t *report_json_from_cost(const pb_LaunchCost *cost)
{
    const uint64_t values[FIGURES] = {
        [LAUNCHES] = cost->launches,     [FAILURES] = cost->failures, [REPEATS] = cost->repeats,
        [LOST_STEPS] = cost->lost_steps, [RUN] = cost->run_ms,        [RESTORE] = cost->restore_ms,
        [LOST] = cost->lost_ms,          [DOWN] = cost->down_ms,      [STALL] = cost->stall_ms};
    json_t *result = json_object();
    json_t *figures = field_get_or_add(result, "figures", json_array);
    for (size_t i = 0; i < FIGURES; i++)
        json_array_append_new(figures, json_real((double)values[i]));
    json_object_set_new(result, "started_ms", json_integer(cost->started_ms));
    json_object_set_new(result, "ended_ms", json_integer(cost->ended_ms));
    field_set_text(result, "node", cost->node);
    field_set_text(result, "cause", cost->cause);
    field_set_text(result, "scheduler_job", cost->scheduler_job);
    return result;
}

/* False if it was over by then. Of a launch that was under way, only the rest counts. */
static bool read_since(const json_t *cost, int64_t since_ms, struct figures *figures)
{
    double *of = figures->of;
    for (size_t i = 0; i < FIGURES; i++)
        of[i] = json_real_value(json_array_get(json_object_get(cost, "figures"), i));
    double before_ms = (double)since_ms - (double)number_of(cost, "started_ms");
    double after_ms = (double)number_of(cost, "ended_ms") - (double)since_ms;
    if (of[LAUNCHES] > 1 || before_ms <= 0)
        return after_ms >= 0 || before_ms <= 0;
    if (after_ms < 0) {
        *figures = (struct figures){.of[DOWN] = of[DOWN] + after_ms};
        return of[DOWN] > 0;
    }
    of[STALL] *= of[RUN] > after_ms ? after_ms / of[RUN] : 1;
    of[RUN] = MIN(of[RUN], after_ms);
    of[RESTORE] = MAX(of[RESTORE] - before_ms, 0);
    of[LOST] = MIN(of[LOST], after_ms);
    return true;
}

static double wasted_ms(const struct figures *figures)
{
    return figures->of[RESTORE] + figures->of[LOST] + figures->of[STALL] + figures->of[DOWN];
}

static void set_figures(json_t *result, const struct figures *figures)
{
    for (size_t i = 0; i < FIGURES; i++) {
        json_int_t whole = (json_int_t)MIN(figures->of[i], 1e18);
        json_object_set_new(result, names[i],
                            i < FIRST_TIME ? json_integer(whole) : json_real((double)whole / 1000));
    }
    double total_ms = figures->of[RUN] + figures->of[DOWN];
    json_object_set_new(result, "goodput",
                        json_real(total_ms > 0 ? MAX(1 - wasted_ms(figures) / total_ms, 0) : 1));
}

static void add(struct figures *sum, const struct figures *more)
{
    for (size_t i = 0; i < FIGURES; i++)
        sum->of[i] += more->of[i];
}

static json_t *describe_launch(const json_t *cost, const struct figures *figures)
{
    json_t *launch = json_object();
    json_object_set_new(launch, "started", timestamp_or_null(true, number_of(cost, "started_ms")));
    json_object_set_new(launch, "ended", timestamp_or_null(true, number_of(cost, "ended_ms")));
    field_copy(launch, cost, "node");
    field_copy(launch, cost, "cause");
    field_copy(launch, cost, "scheduler_job");
    set_figures(launch, figures);
    return launch;
}

static void add_to_field(json_t *object, const json_t *more, const char *key)
{
    const json_t *value = json_object_get(more, key);
    json_object_set_new(object, key,
                        json_is_integer(value)
                            ? json_integer(number_of(object, key) + json_integer_value(value))
                            : json_real(real_of(object, key) + json_real_value(value)));
}

/* `nodes` is by name. Each notes the last job that it has counted. */
static void blame_node(json_t *nodes, const json_t *launch, json_t *job)
{
    static const enum figure blamed[] = {FAILURES, REPEATS, LOST_STEPS, LOST, DOWN};
    json_t *node = field_get_or_add(nodes, text_of(launch, "node"), json_object);
    field_set_text(node, "name", text_of(launch, "node"));
    for (size_t i = 0; i < COUNT_OF(blamed); i++)
        add_to_field(node, launch, names[blamed[i]]);
    field_set_number(node, "jobs",
                     (uint64_t)number_of(node, "jobs") + (json_object_get(node, "job") != job));
    json_object_set(node, "job", job);
    if (strcmp(text_of(launch, "ended"), text_of(node, "last_failure")) >= 0) {
        json_object_set(node, "last_failure", json_object_get(launch, "ended"));
        json_object_set(node, "last_cause", json_object_get(launch, "cause"));
    }
}

/* NULL if it has not run since then. */
static json_t *add_up_job(const json_t *job, int64_t since_ms, json_t *nodes, struct figures *all)
{
    static const char *const copied[] = {"name", "uid", "user", "state", "failures_in_a_row"};
    json_auto_t *result = json_object();
    json_auto_t *launches = json_array();
    struct figures sum = {0};
    const json_t *costs = json_object_get(job, "costs");
    for (size_t i = 0; i < json_array_size(costs); i++) {
        struct figures figures;
        if (!read_since(json_array_get(costs, i), since_ms, &figures))
            continue;
        json_array_append_new(launches, describe_launch(json_array_get(costs, i), &figures));
        if (has_value(rows_last(launches), "node"))
            blame_node(nodes, rows_last(launches), result);
        add(&sum, &figures);
    }
    if (json_array_size(launches) == 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        field_copy(result, job, copied[i]);
    set_figures(result, &sum);
    json_object_set(result, "history", launches);
    add(all, &sum);
    return json_incref(result);
}

static double cost_of(const json_t *row)
{
    return real_of(row, names[LOST]) + real_of(row, names[DOWN]) + real_of(row, names[RESTORE]) +
           real_of(row, names[STALL]);
}

static int costliest_first(const void *left, const void *right)
{
    int order = COMPARE(cost_of(*(json_t *const *)right), cost_of(*(json_t *const *)left));
    return order ? order : rows_compare_names(left, right);
}

/* A job that dies of its own bug at each launch says little about the node. */
static int most_failures_first(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left;
    const json_t *b = *(json_t *const *)right;
    int order = COMPARE(number_of(b, names[FAILURES]) - number_of(b, names[REPEATS]),
                        number_of(a, names[FAILURES]) - number_of(a, names[REPEATS]));
    order = order ? order : COMPARE(number_of(b, names[FAILURES]), number_of(a, names[FAILURES]));
    return order ? order : costliest_first(left, right);
}

json_t *report_json_add_up(const json_t *jobs, int64_t since_ms)
{
    json_t *report = json_object();
    json_object_set_new(report, "since", timestamp_or_null(true, since_ms));
    json_t *total = field_get_or_add(report, "total", json_object);
    json_t *job_rows = field_get_or_add(report, "jobs", json_array);
    json_t *node_rows = field_get_or_add(report, "nodes", json_array);

    json_auto_t *nodes = json_object();
    struct figures all = {0};
    for (size_t i = 0; i < json_array_size(jobs); i++)
        json_array_append_new(job_rows, add_up_job(json_array_get(jobs, i), since_ms, nodes, &all));
    set_figures(total, &all);
    const char *name;
    json_t *node;
    json_object_foreach (nodes, name, node) {
        json_object_del(node, "job");
        json_array_append(node_rows, node);
    }
    rows_sort(job_rows, costliest_first);
    rows_sort(node_rows, most_failures_first);
    return report;
}

/*
 * Every alert can be had from the node's sums, so that names are only ever a convenience. Ages are
 * given as such, and not as times, because the scraper's clock may differ from ours.
 */
#include "daemon/monitor/metrics.h"

#include <inttypes.h>
#include <string.h>

#include "common/clock.h"
#include "common/scope.h"

enum {
    /* Of each kind. With the longest names, a page then stays under 4 MiB. */
    MOST_LABELLED = 256,
};

/* A metric with a single value. */
struct plain {
    const char *name, *help;
    double value;
};

/* Counters are those that end in _total. */
static void print_header(FILE *out, const char *name, const char *help)
{
    const char *suffix = strrchr(name, '_');
    fprintf(out, "# HELP epochd_%s %s.\n# TYPE epochd_%s %s\n", name, help, name,
            suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
}

/* `labels` is empty, or has its braces. Fifteen digits are exact for whole numbers that fit. */
static void print_sample(FILE *out, const char *name, const char *labels, double value)
{
    fprintf(out, "epochd_%s%s %.15g\n", name, labels, value);
}

static void print_plain(FILE *out, const struct plain *metrics, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        print_header(out, metrics[i].name, metrics[i].help);
        print_sample(out, metrics[i].name, "", metrics[i].value);
    }
}

static double seconds(int64_t ms)
{
    return (double)ms / 1000;
}

static bool is_healthy(const struct stats *stats)
{
    return !stats->problem.code && !stats->archive_problem.code && !stats->disk_problem.code &&
           !stats->stopping;
}

static void print_node(FILE *out, const struct stats *stats, bool reload_failed)
{
    print_header(out, "build_info", "The daemon's version");
    print_sample(out, "build_info", "{version=\"" PACKAGE_VERSION "\"}", 1);
    const struct plain metrics[] = {
        {"start_time_seconds", "When the daemon started", seconds(stats->started_ms)},
        {"healthy", "Whether jobs can start, commit and be archived here", is_healthy(stats)},
        {"archive_outage", "1 while this node cannot use the cluster's archive",
         stats->archive_problem.code != ERROR_NONE},
        {"disk_stuck", "1 while work on this node's disk makes no progress",
         stats->disk_problem.code != ERROR_NONE},
        {"slow_nodes",
         "Nodes that have held up a save here, and get copies only for want of others",
         (double)stats->slow_nodes.count},
        {"state_dir_volatile", "1 if the state directory is in memory", stats->is_volatile},
        {"archive_volatile", "1 if the archive is in memory", stats->archive_is_volatile},
        {"config_last_reload_successful", "0 while a bad file keeps old settings in force",
         !reload_failed},
        {"connections", "Clients that are connected", stats->connections},
        {"workers", "Workers that have joined through this node", stats->workers},
        {"running_jobs", "Jobs with a worker on this node", stats->running_jobs},
        {"saves_in_flight", "Saves that are handed over and not yet settled",
         stats->saves_in_flight},
        {"snapshot_memory_bytes", "Shared memory that snapshots have",
         (double)stats->snapshot_bytes},
        {"snapshot_memory_resident_bytes", "The part of that which is kept for restarts",
         (double)stats->resident_bytes},
        {"snapshot_memory_limit_bytes", "The setting snapshot-memory",
         (double)stats->snapshot_budget_bytes},
        {"disk_free_bytes", "Free space on the state directory's disk",
         (double)stats->disk_free_bytes},
        {"disk_size_bytes", "The size of that disk", (double)stats->disk_total_bytes},
        {"disk_reserve_bytes", "The free space that saves may not use",
         (double)stats->disk_reserve_bytes},
    };
    print_plain(out, metrics, COUNT_OF(metrics));
    print_header(out, "nodes", "Nodes of the cluster, as far as this one knows");
    print_sample(out, "nodes", "{state=\"up\"}", stats->nodes_up);
    print_sample(out, "nodes", "{state=\"down\"}", stats->nodes_down);
}

static void print_counters(FILE *out, const struct counters *counters)
{
    const struct plain metrics[] = {
        {"attempts_total", "Launches of jobs", (double)counters->attempts},
        {"commits_total", "Checkpoints committed", (double)counters->commits},
        {"commit_seconds_total", "Time from the first hand-over to the commit, over all commits",
         seconds((int64_t)counters->commit_ms)},
        {"replaced_saves_total", "Saves replaced by a newer one before they were written",
         (double)counters->replaced_saves},
        {"replaced_staged_snapshots_total", "Staged snapshots that the next one replaced",
         (double)counters->unwritten_snapshots},
        {"restores_total", "Restores that succeeded", (double)counters->restores},
        {"failed_restores_total", "Restores that failed", (double)counters->failed_restores},
        {"written_bytes_total", "Bytes saved for this node's workers",
         (double)counters->written_bytes},
        {"fetched_bytes_total", "Bytes copied from other nodes", (double)counters->fetched_bytes},
        {"scrubbed_bytes_total", "Bytes checked by the scrub", (double)counters->scrubbed_bytes},
        {"archived_checkpoints_total", "Checkpoints that have reached the archive",
         (double)counters->archived_checkpoints},
        {"archived_bytes_total", "Bytes that this node has copied to the archive",
         (double)counters->archived_bytes},
        {"failed_archivings_total", "Tries to bring the archive up to date that failed",
         (double)counters->failed_archivings},
        {"damaged_parts_total", "Copies of parts found damaged", (double)counters->damaged_parts},
        {"repaired_parts_total", "Copies of parts made again", (double)counters->repaired_parts},
        {"expired_jobs_total", "Jobs deleted for lying unused", (double)counters->expired_jobs},
        {"refused_connections_total", "Clients refused for a limit or a quota",
         (double)counters->refused_connections},
    };
    print_plain(out, metrics, COUNT_OF(metrics));

    /* All kinds from the start, or increase() would miss the first failure of each. */
    print_header(out, "failed_saves_total", "Saves that failed, by the error that workers got");
    for (enum error_code code = ERROR_NONE + 1; code < ERROR_CODE_COUNT; code++) {
        scoped_memory char *labels = memory_format("{error=\"%s\"}", error_code_name(code));
        print_sample(out, "failed_saves_total", labels, (double)counters->failed_saves[code]);
    }
}

static void print_goodput(FILE *out, const struct goodput_totals *totals)
{
    const struct plain metrics[] = {
        {"failures_total", "Launches that have failed", (double)totals->failures},
        {"run_seconds_total", "Time that launches have run", (double)totals->run_ms / 1000},
        {"restore_seconds_total", "The part of that until they had joined and restored",
         (double)totals->restore_ms / 1000},
        {"lost_seconds_total", "The part whose work was thrown away",
         (double)totals->lost_ms / 1000},
        {"stall_seconds_total", "The part in which saves held training up",
         (double)totals->stall_ms / 1000},
        {"down_seconds_total", "Time from a failure to the next launch",
         (double)totals->down_ms / 1000},
    };
    print_plain(out, metrics, COUNT_OF(metrics));
}

static bool is_in_crash_loop(const struct job_stats *job, int64_t now_ms)
{
    return job->failures_in_a_row >= LIMIT_FAILURES_IN_A_ROW &&
           (job->running || job->last_active_ms > now_ms - LIMIT_CRASH_LOOP_MS);
}

/* The training that a crash would lose. A job that has just resumed has none at stake. */
static int64_t unsaved_ms(const struct job_stats *job, int64_t now_ms)
{
    int64_t since_ms = job->saved_ms > job->started_ms ? job->saved_ms : job->started_ms;
    return job->running && since_ms >= 0 && now_ms > since_ms ? now_ms - since_ms : 0;
}

/* The training that the loss of all nodes would cost, on top of that. */
static int64_t archive_lag_ms(const struct job_stats *job, int64_t now_ms)
{
    return job->archived_until_ms > 0 && now_ms > job->archived_until_ms
               ? now_ms - job->archived_until_ms
               : 0;
}

static bool is_short_of_copies(const struct job_stats *job)
{
    return job->saved_ms && job->copies < job->wanted_copies;
}

static void print_sums_of_jobs(FILE *out, const struct stats *stats, int64_t now_ms)
{
    int64_t longest_ms = 0;
    int64_t longest_lag_ms = 0;
    uint32_t short_of_copies = 0;
    uint32_t failing = 0;
    uint32_t stalled = 0;
    uint32_t looping = 0;
    for (size_t i = 0; i < stats->job_count; i++) {
        const struct job_stats *job = &stats->jobs[i];
        if (unsaved_ms(job, now_ms) > longest_ms)
            longest_ms = unsaved_ms(job, now_ms);
        if (archive_lag_ms(job, now_ms) > longest_lag_ms)
            longest_lag_ms = archive_lag_ms(job, now_ms);
        short_of_copies += is_short_of_copies(job);
        failing += job->running && job->failed_saves;
        looping += is_in_crash_loop(job, now_ms);
        stalled += job->stalled_ranks;
    }
    const struct plain metrics[] = {
        {"jobs", "Jobs that this node coordinates or keeps", (double)stats->job_count},
        {"longest_unsaved_seconds", "The longest that one of them has run since its checkpoint",
         seconds(longest_ms)},
        {"archive_lag_seconds", "The most that the archive is behind one of them",
         seconds(longest_lag_ms)},
        {"jobs_short_of_copies", "Those whose newest checkpoint has too few copies",
         short_of_copies},
        {"jobs_failing_to_save", "Those that run, and whose last save failed", failing},
        {"jobs_in_crash_loop", "Those that keep failing with no commit in between", looping},
        {"stalled_ranks", "Their ranks that are alive but make no progress", stalled},
    };
    print_plain(out, metrics, COUNT_OF(metrics));
}

enum {
    MOST_COLUMNS = 10
};

/* The values of one user or job. A column without a name ends them. */
struct labelled {
    char *labels;
    struct plain columns[MOST_COLUMNS + 1];
};

/* The format wants each metric's samples together. Frees the rows. */
static void print_rows(FILE *out, struct labelled *rows, size_t count)
{
    for (size_t column = 0; count && rows[0].columns[column].name; column++) {
        const struct plain *first = &rows[0].columns[column];
        print_header(out, first->name, first->help);
        for (size_t i = 0; i < count; i++)
            print_sample(out, first->name, rows[i].labels, rows[i].columns[column].value);
    }
    for (size_t i = 0; i < count; i++)
        free(rows[i].labels);
    free(rows);
}

static int largest_user_first(const void *left, const void *right)
{
    const struct user_stats *a = left;
    const struct user_stats *b = right;
    return a->disk_bytes != b->disk_bytes ? COMPARE(b->disk_bytes, a->disk_bytes)
                                          : COMPARE(a->uid, b->uid);
}

static struct labelled row_of_user(const struct user_stats *user)
{
    return (struct labelled){
        memory_format("{uid=\"%" PRIu32 "\"}", user->uid),
        {{"user_disk_bytes", "What the user has on this node's disk", (double)user->disk_bytes},
         {"user_snapshot_memory_bytes", "The user's shared memory", (double)user->snapshot_bytes},
         {"user_connections", "The user's connections", (double)user->connections}}};
}

/* A job in trouble is the one whose name will be looked for. */
static int urgency(const struct job_stats *job)
{
    bool troubled = is_short_of_copies(job) || job->stalled_ranks || job->failed_saves ||
                    job->failures_in_a_row;
    return 2 * job->running + troubled;
}

static int most_urgent_job_first(const void *left, const void *right)
{
    const struct job_stats *a = left;
    const struct job_stats *b = right;
    if (urgency(a) != urgency(b))
        return COMPARE(urgency(b), urgency(a));
    return a->uid != b->uid ? COMPARE(a->uid, b->uid) : strcmp(a->name, b->name);
}

/* A job's name has no control characters, so the format's third escape, \n, is never needed. */
static char *escape(const char *name)
{
    char *escaped = memory_zeroed(2 * strlen(name) + 1, 1);
    for (char *to = escaped; *name; *to++ = *name++)
        if (*name == '"' || *name == '\\')
            *to++ = '\\';
    return escaped;
}

/* The label `job` is Prometheus's own. */
static struct labelled row_of_job(const struct job_stats *job, int64_t now_ms)
{
    scoped_memory char *name = escape(job->name);
    return (struct labelled){
        memory_format("{uid=\"%" PRIu32 "\",job_name=\"%s\"}", job->uid, name),
        {{"job_running", "Whether the job has a launch under way", job->running},
         {"job_unsaved_seconds", "How long it has run since its newest checkpoint",
          seconds(unsaved_ms(job, now_ms))},
         {"job_checkpoint_time_seconds", "When its newest checkpoint was taken, or 0",
          seconds(job->saved_ms)},
         {"job_archive_lag_seconds",
          "The age of its newest archived checkpoint, while a newer one is not",
          seconds(archive_lag_ms(job, now_ms))},
         {"job_copies", "Copies of its newest checkpoint on the disks of nodes that are up",
          job->copies},
         {"job_wanted_copies", "How many there should be", job->wanted_copies},
         {"job_failed_saves", "Its saves that failed since the last commit", job->failed_saves},
         {"job_failures_in_a_row", "Its last launches that failed with no commit in between",
          job->failures_in_a_row},
         {"job_stalled_ranks", "Its ranks that make no progress", job->stalled_ranks},
         {"job_size_bytes", "One copy of all its checkpoints", (double)job->bytes}}};
}

/* Sorts what is to have labels, and says how much of it cannot. Returns how much can. */
static size_t choose(FILE *out, const char *name, void *items, size_t count, size_t size,
                     int (*compare)(const void *, const void *))
{
    size_t chosen = count < MOST_LABELLED ? count : MOST_LABELLED;
    if (count)
        qsort(items, count, size, compare);
    print_header(out, name, "Those past the limit, which have no series of their own");
    print_sample(out, name, "", (double)(count - chosen));
    return chosen;
}

static void print_users(FILE *out, const struct stats *stats)
{
    size_t count = choose(out, "unlabelled_users", stats->users, stats->user_count,
                          sizeof *stats->users, largest_user_first);
    struct labelled *rows = memory_zeroed(count, sizeof *rows);
    for (size_t i = 0; i < count; i++)
        rows[i] = row_of_user(&stats->users[i]);
    print_rows(out, rows, count);
}

static void print_jobs(FILE *out, const struct stats *stats, int64_t now_ms)
{
    size_t count = choose(out, "unlabelled_jobs", stats->jobs, stats->job_count,
                          sizeof *stats->jobs, most_urgent_job_first);
    struct labelled *rows = memory_zeroed(count, sizeof *rows);
    for (size_t i = 0; i < count; i++)
        rows[i] = row_of_job(&stats->jobs[i], now_ms);
    print_rows(out, rows, count);
}

void metrics_print(const struct observed *observed, FILE *out)
{
    SCOPED(stats_clear) struct stats stats = core_stats(observed->core);
    core_list_jobs(observed->core, &stats);
    int64_t now_ms = clock_read_ms(CLOCK_REALTIME);
    print_node(out, &stats, observed->reload_failed);
    print_counters(out, &stats.counters);
    print_goodput(out, &stats.counters.goodput);
    print_sums_of_jobs(out, &stats, now_ms);
    if (observed->labels >= LABELS_USERS)
        print_users(out, &stats);
    if (observed->labels >= LABELS_JOBS)
        print_jobs(out, &stats, now_ms);
}

/* The problem's own text may name paths and hosts. */
bool metrics_print_health(const struct observed *observed, FILE *out)
{
    SCOPED(stats_clear) struct stats stats = core_stats(observed->core);
    if (stats.stopping)
        fputs("stopping\n", out);
    else if (stats.disk_problem.code)
        fputs("the disk is stuck here\n", out);
    else if (stats.problem.code)
        fputs("no job can start or commit here; `epochctl status` says why\n", out);
    else if (stats.archive_problem.code)
        fputs("the archive is out of reach here; `epochctl status` says why\n", out);
    else
        fputs("ok\n", out);
    for (size_t i = 0; i < stats.slow_nodes.count; i++)
        fprintf(out, "node %s is too slow to take copies\n", stats.slow_nodes.items[i]);
    return is_healthy(&stats);
}

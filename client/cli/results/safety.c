#include "client/cli/results/safety.h"

#include "client/cli/json/field.h"
#include "common/scope.h"

enum {
    /* Ranks are seldom further apart than this, unless one of them is in trouble. */
    LONG_WAIT_SECONDS = 60,
};

enum safety {
    FINISHED,
    LOST,
    UNREACHABLE,
    FAILING,
    UNSAVED,
    VOLATILE,
    DEGRADED,
    ONE_COPY,
    SAFE,
};

static const struct verdict {
    const char *word, *label;
    enum style style;
    const char *meaning;
} verdicts[] = {
    [FINISHED] = {"finished", "finished", STYLE_FAINT, "it has ended, and needs no backup"},
    [LOST] = {"lost", "lost", STYLE_BAD,
              "it has saved, but no backup can be restored; see `epochctl ls --all`"},
    [UNREACHABLE] =
        {"unreachable", "out of reach", STYLE_BAD,
         "part of its newest checkpoint is only on nodes, or in an archive, that are down"},
    [FAILING] = {"failing", "saves fail", STYLE_BAD, "its last save was not committed"},
    [UNSAVED] = {"unsaved", "nothing saved", STYLE_WARNING, "a restart would begin afresh"},
    [VOLATILE] =
        {"volatile", "in memory", STYLE_BAD,
         "part of its newest checkpoint is only on tmpfs or ramfs, and goes with a reboot"},
    [DEGRADED] = {"degraded", "few copies", STYLE_WARNING,
                  "its newest checkpoint has fewer copies than it should"},
    [ONE_COPY] = {"one-copy", "one copy", STYLE_NOTABLE,
                  "its newest checkpoint outlives a crash, but not the loss of a disk"},
    [SAFE] = {"safe", "safe", STYLE_GOOD, "its newest checkpoint outlives the loss of a node"},
};

static enum safety judge(const pb_JobRow *row)
{
    if (row->lost)
        return LOST;
    /* Until its program has exited cleanly, its final state is what a launch would need. */
    if (strcmp(row->state, "finished") == 0 && !row->has_newest)
        return FINISHED;
    bool is_on_no_disk = row->has_newest && row->copies == 0 && !row->archived;
    if (is_on_no_disk && !row->volatile_copies)
        return UNREACHABLE;
    if (row->health.failed_saves)
        return FAILING;
    if (!row->has_newest)
        return UNSAVED;
    if (is_on_no_disk)
        return VOLATILE;
    if (row->copies < row->wanted_copies)
        return DEGRADED;
    return row->copies > 1 || row->archived ? SAFE : ONE_COPY;
}

const char *safety_judge(const pb_JobRow *row)
{
    return verdicts[judge(row)].word;
}

static const struct verdict *verdict_on(const json_t *job)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(verdicts) && !has_text(job, "safety", verdicts[i].word))
        i++;
    return &verdicts[i];
}

struct cell safety_format(const json_t *job)
{
    const struct verdict *verdict = verdict_on(job);
    return cell_of(verdict->style, "%s", verdict->label);
}

struct cell safety_explain(const json_t *job)
{
    const struct verdict *verdict = verdict_on(job);
    return cell_of(verdict->style, "%s: %s", verdict->label, verdict->meaning);
}

/* "rank 2 and 3 more to save (45 s)". */
struct cell safety_format_wait(const json_t *job)
{
    const json_t *wait = json_object_get(job, "waiting");
    if (!json_is_object(wait))
        return format_plain(NULL);
    json_int_t seconds = number_of(wait, "seconds");
    struct cell cell = cell_of(seconds < LONG_WAIT_SECONDS ? STYLE_PLAIN : STYLE_WARNING,
                               "rank %lld", number_of(wait, "first_rank"));
    if (number_of(wait, "ranks") > 1)
        cell_append(&cell, " and %lld more", number_of(wait, "ranks") - 1);
    cell_append(&cell, " to %s (%s)", text_of(wait, "to"), cell_of_seconds(seconds).text);
    return cell;
}

/* "1 stalled, 2 missing". While a job starts, its wait says which ranks have yet to come. */
struct cell safety_format_ranks(const json_t *job)
{
    if (has_text(job, "state", "unknown"))
        return cell_of(STYLE_WARNING, "its coordinator, node %s, does not answer",
                       text_of(job, "coordinator"));
    struct cell cell = {""};
    json_int_t stalled = number_of(job, "stalled_ranks");
    json_int_t missing = has_text(job, "state", "starting") ? 0 : number_of(job, "missing_ranks");
    if (stalled)
        cell = cell_of(STYLE_BAD, "%s stalled", cell_of_count(stalled, "rank").text);
    if (missing)
        cell_join(&cell, ", ",
                  cell_of(STYLE_BAD, "%s missing", cell_of_count(missing, "rank").text));
    return cell;
}

bool safety_needs_attention(const json_t *job)
{
    const struct verdict *verdict = verdict_on(job);
    return verdict->style == STYLE_BAD || verdict == &verdicts[DEGRADED] ||
           safety_format_ranks(job).style != STYLE_PLAIN ||
           safety_format_wait(job).style != STYLE_PLAIN;
}

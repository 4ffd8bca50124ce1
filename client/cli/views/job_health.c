#include "client/cli/views/job_health.h"

#include "client/cli/json/field.h"
#include "client/cli/results/safety.h"

enum {
    /* Ranks are seldom further apart than this, unless one of them is in trouble. */
    LONG_WAIT_SECONDS = 60,
};

static const struct description {
    const char *label;
    enum style style;
    const char *meaning;
} descriptions[] = {
    [SAFETY_FINISHED] = {"finished", STYLE_FAINT, "it has ended, and needs no backup"},
    [SAFETY_LOST] = {"lost", STYLE_BAD,
                     "it has saved, but no backup can be restored; see `epochctl ls --all`"},
    [SAFETY_UNREACHABLE] =
        {"out of reach", STYLE_BAD,
         "part of its newest checkpoint is only on nodes, or in an archive, that are down"},
    [SAFETY_FAILING] = {"saves fail", STYLE_BAD, "its last save was not committed"},
    [SAFETY_CRASH_LOOP] = {"crash loop", STYLE_BAD,
                           "it keeps failing before it has saved; see `epochctl report`"},
    [SAFETY_STALE] = {"not saving", STYLE_BAD,
                      "it has run for over an hour since its last checkpoint"},
    [SAFETY_UNSAVED] = {"nothing saved", STYLE_WARNING, "a restart would begin afresh"},
    [SAFETY_VOLATILE] =
        {"in memory", STYLE_BAD,
         "part of its newest checkpoint is only on tmpfs or ramfs, and a reboot loses it"},
    [SAFETY_DEGRADED] = {"few copies", STYLE_WARNING,
                         "its newest checkpoint has fewer copies than it should"},
    [SAFETY_ONE_COPY] = {"one copy", STYLE_NOTABLE,
                         "its newest checkpoint survives a crash, but not the loss of a disk"},
    [SAFETY_SAFE] = {"safe", STYLE_GOOD, "its newest checkpoint survives the loss of a node"},
};

struct cell job_health_safety(const json_t *job)
{
    const struct description *description = &descriptions[safety_of_job(job)];
    return cell_of(description->style, "%s", description->label);
}

struct cell job_health_explain_safety(const json_t *job)
{
    const struct description *description = &descriptions[safety_of_job(job)];
    bool is_only_staged = safety_of_job(job) == SAFETY_UNSAVED && has_value(job, "staged");
    return cell_of(description->style, "%s: %s", description->label,
                   is_only_staged ? "it would outlive a rank's crash, but not the loss of a node"
                                  : description->meaning);
}

struct cell job_health_wait(const json_t *job)
{
    const json_t *wait = json_object_get(job, "waiting");
    if (!json_is_object(wait))
        return cell_empty();
    json_int_t seconds = number_of(wait, "seconds");
    struct cell cell = cell_of(seconds < LONG_WAIT_SECONDS ? STYLE_PLAIN : STYLE_WARNING,
                               "rank %lld", number_of(wait, "first_rank"));
    if (number_of(wait, "ranks") > 1)
        cell_append(&cell, " and %lld more", number_of(wait, "ranks") - 1);
    cell_append(&cell, " to %s (%s)", text_of(wait, "to"), cell_of_seconds(seconds).text);
    return cell;
}

/* While a job starts, its wait says which ranks have yet to come. */
struct cell job_health_ranks(const json_t *job)
{
    if (has_text(job, "state", "unknown"))
        return cell_of(STYLE_WARNING, "its coordinator, node %s, does not answer",
                       text_of(job, "coordinator"));
    struct cell cell = cell_empty();
    json_int_t stalled = number_of(job, "stalled_ranks");
    json_int_t missing = has_text(job, "state", "starting") ? 0 : number_of(job, "missing_ranks");
    if (stalled)
        cell = cell_of(STYLE_BAD, "%s stalled", cell_of_count(stalled, "rank").text);
    if (missing)
        cell_join(&cell, ", ",
                  cell_of(STYLE_BAD, "%s missing", cell_of_count(missing, "rank").text));
    return cell;
}

struct cell job_health_crash_loop(const json_t *job)
{
    json_int_t failures = number_of(job, "failures_in_a_row");
    return failures < LIMIT_FAILURES_IN_A_ROW
               ? cell_empty()
               : cell_of(STYLE_BAD, "failed %lld times with no progress", failures);
}

bool job_health_needs_attention(const json_t *job)
{
    enum safety safety = safety_of_job(job);
    return descriptions[safety].style == STYLE_BAD || safety == SAFETY_DEGRADED ||
           job_health_ranks(job).style != STYLE_PLAIN || job_health_wait(job).style != STYLE_PLAIN;
}

struct cell job_health_note(const json_t *job)
{
    struct cell note = job_health_ranks(job);
    cell_join(&note, "; ", job_health_crash_loop(job));
    struct cell wait = job_health_wait(job);
    if (*wait.text)
        cell_join(&note, "; ", cell_of(wait.style, "waits for %s", wait.text));
    return note;
}

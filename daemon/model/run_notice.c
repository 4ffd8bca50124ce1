#include "daemon/model/run_notice.h"

#include <inttypes.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/model/run.h"
#include "proto/protocol.h"

enum {
    /* The last of them, since a name may be a path. */
    SHOWN_NAME_BYTES = 200
};

struct phrase {
    char text[SHOWN_NAME_BYTES + 64];
};

/* "epoch 3, saved 5 min ago". */
static struct phrase describe_save(const Pb__Position *position, int64_t saved_ms, int64_t now_ms)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"days", 24 * 60 * 60}, {"h", 60 * 60}, {"min", 60}, {"s", 1}};
    double seconds = saved_ms < now_ms ? ((double)now_ms - (double)saved_ms) / 1000 : 0;
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && seconds < 2 * units[unit].seconds)
        unit++;
    struct phrase out;
    text_format(out.text, sizeof out.text, "%s, saved %.0f %s ago",
                position_describe(position).text, seconds / units[unit].seconds, units[unit].name);
    return out;
}

/* `stage 1 of job "resnet"`. A name may be longer than a whole line. */
static struct phrase describe_job(const Pb__JobRecord *record, uint32_t stage)
{
    struct phrase out = {""};
    if (stage > 0)
        text_format(out.text, sizeof out.text, "stage %" PRIu32 " of ", stage);
    size_t length = strlen(record->name);
    const char *shown = record->name + (length > SHOWN_NAME_BYTES ? length - SHOWN_NAME_BYTES : 0);
    while (((unsigned char)*shown & 0xc0) == 0x80)
        shown++;
    text_append(out.text, sizeof out.text, "job \"%s%s\"", shown > record->name ? "..." : "",
                shown);
    return out;
}

/* The launch before this one may have had no rank left to tell. */
static const char *find_staged_loss(const Pb__JobRecord *record)
{
    size_t count = record->n_launches;
    const Pb__Ending *ending = count >= 2 ? record->launches[count - 2]->ending : NULL;
    return ending ? ending->staged_loss : NULL;
}

char *run_notice_resume(const struct ledger *ledger, const Pb__CommitRecord *commit, int64_t now_ms)
{
    const Pb__JobRecord *record = ledger->record;
    struct phrase job = describe_job(record, commit->stage);
    struct phrase save =
        describe_save(commit->checkpoint->position, commit->checkpoint->created_ms, now_ms);
    const char *loss = find_staged_loss(record);
    if (loss && !run_is_final(ledger, commit))
        return memory_format("%s resumes from %s; it had staged more, but %s", job.text, save.text,
                             loss);
    if (!run_is_final(ledger, commit))
        return memory_format("%s resumes from %s", job.text, save.text);
    return memory_format(
        "%s resumes from its final state at %s, since %s", job.text, save.text,
        record->run && record->run->restarted ? "its launcher has restarted it"
        : record->finished ? "its program was not seen to end cleanly; fresh=True would start over"
                           : "its program has more to do");
}

static const Pb__PastCommit *last_backup(const Pb__JobRecord *record)
{
    for (size_t i = record->n_commits; i-- > 0;)
        if (strcmp(record->commits[i]->series, BACKUP_SERIES) == 0)
            return record->commits[i];
    return NULL;
}

char *run_notice_start_over(const struct ledger *ledger, int64_t now_ms)
{
    const Pb__JobRecord *record = ledger->record;
    const char *cause =
        record->finished || record->clean_exit ? "it has finished" : "its backup was deleted";
    const char *loss = find_staged_loss(record);
    if (loss)
        return memory_format("%s starts over; it had staged a snapshot, but %s",
                             describe_job(record, 0).text, loss);
    const Pb__PastCommit *last = last_backup(record);
    if (last)
        return memory_format("%s starts over, since %s; it had reached %s",
                             describe_job(record, 0).text, cause,
                             describe_save(last->position, last->at_ms, now_ms).text);
    bool has_run = record->finished || record_series(record, BACKUP_SERIES)->last_id;
    return has_run ? memory_format("%s starts over, since %s", describe_job(record, 0).text, cause)
                   : NULL;
}

char *run_notice_fresh(const struct ledger *ledger, uint32_t stage, int64_t now_ms)
{
    SCOPED(commit_list_clear) struct commit_list states = run_states(ledger, stage);
    if (states.count == 0)
        return NULL;
    const Pb__Checkpoint *newest = states.commits[states.count - 1]->checkpoint;
    return memory_format("%s starts over, since fresh is set; it had reached %s",
                         describe_job(ledger->record, stage).text,
                         describe_save(newest->position, newest->created_ms, now_ms).text);
}

/*
 * The mark is stored first and the files are removed second, so that a rebuild never looks for
 * what has gone. A mark that is out of date is harmless: all that is newer than it is left alone.
 */
#include "daemon/core/node/tidy.h"

#include "daemon/core/cluster/archive_watch.h"
#include "daemon/core/ledger.h"
#include "daemon/core/node/hold.h"

struct tidying {
    struct job job;
    Pb__Mark *mark;
    bool in_archive;
    struct archive_id archive;
    bool *moved;
    struct survey survey;
    size_t pending;
    struct error error;
    tidy_done *done;
    void *owner;
};

bool tidy_may_yet_commit(const Pb__JobRecord *record, struct checkpoint_ref ref)
{
    return ref.attempt > record->attempt ||
           (ref.attempt == record->attempt && ref.id > record->last_id && !record->closed);
}

static struct task *start(struct core *core, struct tidying *tidying, enum task_kind kind,
                          task_done *done)
{
    struct task *task = emit_task(core, kind, &tidying->job, done, tidying);
    task->in_archive = tidying->in_archive;
    task->archive = tidying->archive;
    task->moved = tidying->moved;
    tidying->pending++;
    return task;
}

static void count_down(struct core *core, struct task *task)
{
    struct tidying *tidying = task->owner;
    if (task->error.code)
        tidying->error = task->error;
    if (--tidying->pending > 0)
        return;
    tidying->done(core, tidying->owner,
                  &(struct tidy_result){&tidying->error, tidying->mark, &tidying->survey});
    survey_clear(&tidying->survey);
    message_free(tidying->mark);
    free(tidying);
}

static void remove_unwanted(struct core *core, struct tidying *tidying)
{
    for (size_t i = 0; i < tidying->survey.count; i++) {
        struct checkpoint_ref ref = tidying->survey.found[i].ref;
        const Pb__Kept *kept = mark_find(tidying->mark, ref);
        bool wanted;
        if (!kept)
            wanted = tidy_may_yet_commit(tidying->mark->record, ref);
        else if (tidying->in_archive)
            wanted = ref.edition >= kept->edition;
        else
            wanted = !kept->pruned;
        if (!wanted && (tidying->in_archive || !hold_defers_removal(core, &tidying->job, ref)))
            start(core, tidying, TASK_REMOVE_CHECKPOINT, count_down)->ref = ref;
    }
}

/* Even if that failed: a full disk must not keep us from making room. */
static void marked(struct core *core, struct task *task)
{
    remove_unwanted(core, task->owner);
    count_down(core, task);
}

static void surveyed(struct core *core, struct task *task)
{
    struct tidying *tidying = task->owner;
    const Pb__Mark *mark = tidying->mark;
    tidying->survey = task->survey;
    task->survey = (struct survey){0};
    const struct survey *survey = &tidying->survey;
    uint64_t known = survey->marked_catalog == mark->catalog ? survey->marked_sequence : 0;
    if (!task->error.code && mark->record->sequence > known)
        start(core, tidying, TASK_WRITE_MARK, marked)->mark = mark;
    else if (!task->error.code && mark->record->sequence == known)
        remove_unwanted(core, tidying);
    count_down(core, task);
}

void tidy_begin(struct core *core, const struct job *job, Pb__Mark *mark, bool in_archive,
                bool *moved, tidy_done *done, void *owner)
{
    struct tidying *tidying = memory_new(struct tidying);
    *tidying = (struct tidying){.job = *job,
                                .mark = mark,
                                .in_archive = in_archive,
                                .archive = archive_watch_id(core),
                                .moved = moved,
                                .done = done,
                                .owner = owner};
    start(core, tidying, TASK_SURVEY_JOB, surveyed);
}

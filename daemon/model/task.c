#include "daemon/model/task.h"

#include <stdlib.h>

const struct found_checkpoint *scan_find(const struct scan *scan, struct checkpoint_ref ref)
{
    if (scan->count == 0)
        return NULL;
    return bsearch(&ref, scan->found, scan->count, sizeof *scan->found, checkpoint_ref_compare);
}

void scan_clear(struct scan *scan)
{
    for (size_t i = 0; i < scan->count; i++)
        numbers_clear(&scan->found[i].parts);
    free(scan->found);
    *scan = (struct scan){0};
}

bool task_is_on_archive(const struct task *task)
{
    return task->kind >= TASK_ARCHIVE_PROBE;
}

bool task_uses_archive(const struct task *task)
{
    return task->kind >= TASK_ARCHIVE_UPLOAD;
}

bool archive_id_check_use(const struct task *task, struct archive_id found, struct error *error)
{
    if (!found.catalog)
        return fail(error, ERROR_UNAVAILABLE, "the archive is an empty directory; mount it");
    /* A rebuild has to read an archive before it takes it over. */
    if (task->kind == TASK_ARCHIVE_INVENTORY)
        return true;
    struct archive_id wanted = task->archive;
    bool only_reads = task->kind == TASK_ARCHIVE_DOWNLOAD || task->kind == TASK_ARCHIVE_VERIFY;
    return (found.catalog == wanted.catalog &&
            (wanted.label ? found.label == wanted.label : only_reads)) ||
           fail(error, ERROR_UNAVAILABLE, "the archive is not the one that the catalog records");
}

/* Another node may just have begun the same archive. */
bool archive_id_check_claim(const struct task *task, struct archive_id found, struct error *error)
{
    struct archive_id seen = task->archive;
    bool same_owner =
        found.catalog == seen.catalog || (!seen.catalog && found.catalog == task->claim.catalog);
    return (same_owner && (!seen.label || found.label == seen.label)) ||
           fail(error, ERROR_UNAVAILABLE, "another directory has just taken the archive's place");
}

void task_free(struct task *task)
{
    if (task->kind == TASK_TAKE) {
        names_clear(&task->take.main.files);
        names_clear(&task->take.shard.files);
    } else if (task->kind == TASK_SCAN_STORE) {
        free(task->jobs.items);
    } else if (task->kind == TASK_SCAN_JOB || task->kind == TASK_ARCHIVE_SCAN_JOB) {
        scan_clear(&task->scan);
    } else if (task->kind == TASK_MEASURE_DISK) {
        disk_use_clear(&task->disk);
    } else if (task->kind == TASK_INVENTORY || task->kind == TASK_ARCHIVE_INVENTORY) {
        messages_free(task->inventory.items, task->inventory.count);
    }
    free(task);
}

/*
 * A task takes effect some time after it is emitted, and the core hears of that later still. So
 * tasks overtake each other both ways, and what one reports may no longer be true.
 */
#include "tests/sim/store.h"

#include <string.h>

#include "common/scope.h"
#include "tests/sim/agenda.h"
#include "tests/sim/archive.h"
#include "tests/sim/chance.h"
#include "tests/sim/faults.h"
#include "tests/sim/history.h"
#include "tests/sim/indexes.h"
#include "tests/sim/links.h"
#include "tests/sim/scan.h"
#include "tests/sim/slots.h"
#include "tests/sim/trace.h"

struct disk_op {
    struct list in_daemon;
    struct daemon *daemon;
    struct task *task;
    struct disk *disk; /* that it changes, or else reads */
    bool performed;
};

static size_t job_of(const struct disk_op *disk_op)
{
    return job_model_of(&disk_op->task->job)->index;
}

static struct part *find_part(const struct disk_op *disk_op, const struct disk *disk)
{
    const struct task *task = disk_op->task;
    return disk_find_part(disk, job_of(disk_op),
                          checkpoint_ref_of_copy(task->part.commit, disk == disk_archive()),
                          task->part.number);
}

static struct directory *make_directory(const struct disk_op *disk_op)
{
    return disk_make_directory(disk_op->disk, job_of(disk_op), disk_op->task->part.commit);
}

static void do_nothing(struct disk_op *disk_op)
{
    (void)disk_op;
}

static void bind(struct disk_op *disk_op)
{
    disk_op->disk->catalog = disk_op->task->known_nodes->catalog;
    message_free(disk_op->disk->known_nodes);
    disk_op->disk->known_nodes = message_copy(disk_op->task->known_nodes);
}

static void take_new_identity(struct disk_op *disk_op)
{
    struct host *host = disk_op->daemon->host;
    require(disk_op->disk->is_clone, "progress: %s takes itself for a clone", host->name);
    host->disk = disk_new(host->name);
    host->disk->catalog = disk_op->disk->catalog;
    host->disk->is_volatile = disk_op->disk->is_volatile;
    tally(SEEN_NEW_IDENTITY);
}

static void use_archive(struct disk_op *disk_op)
{
    archive_own(disk_op->daemon->host, disk_op->task);
}

static void use_slot(struct disk_op *disk_op)
{
    slots_perform(disk_op->daemon, disk_op->task);
}

static void take_dir(struct disk_op *disk_op, struct taken_dir *dir)
{
    struct temp_dir *temp_dir = disk_find_temp_dir(disk_op->disk, dir->name.text);
    if (temp_dir) {
        temp_dir->taken = true;
        names_add(&dir->files, temp_dir->content.part == NO_PART ? "stray" : "state");
    } else if (*dir->name.text && !dir->discard) {
        error_set(&disk_op->task->error, ERROR_INVALID, "the directory to save is gone");
    }
}

static void take(struct disk_op *disk_op)
{
    take_dir(disk_op, &disk_op->task->take.main);
    take_dir(disk_op, &disk_op->task->take.shard);
}

static struct content move_into_place(struct disk_op *disk_op)
{
    const char *name = disk_op->task->part.taken.text;
    const struct temp_dir *temp_dir = disk_find_temp_dir(disk_op->disk, name);
    require(temp_dir && temp_dir->taken, "whole or absent: %s removed %s before it was stored",
            disk_op->disk->name, name);
    struct content content = temp_dir->content;
    disk_remove_temp_dirs(disk_op->disk, name, true);
    make_directory(disk_op);
    return content;
}

static void share_part(struct disk_op *disk_op)
{
    const struct task *task = disk_op->task;
    slots_share(disk_op->daemon, task,
                task->part.snapshot ? (struct content){0} : move_into_place(disk_op));
}

static void write_part(struct disk_op *disk_op)
{
    struct task *task = disk_op->task;
    struct content content;
    if (task->part.snapshot)
        memcpy(&content, task->part.snapshot, sizeof content);
    else if (!slots_read_shared(disk_op->daemon, task, &content))
        content = move_into_place(disk_op);
    require(!find_part(disk_op, disk_op->disk), "whole or absent: %s writes over a part",
            disk_op->disk->name);
    directory_put(make_directory(disk_op), task->part.number, content);
    task->part.bytes = PART_BYTES;
}

/* What an archive does not show may only be late. */
static const struct part *read_part(struct disk_op *disk_op, const struct disk *disk)
{
    const struct part *part = find_part(disk_op, disk);
    struct task *task = disk_op->task;
    require(*task->job.name, "one answer: a manifest cannot be checked without its job's name");
    if (part && part->state == PART_INTACT)
        return part;
    if (part && part->state == PART_CORRUPT)
        error_set(&task->error, ERROR_LOST, "its checksum is wrong");
    else
        error_set(&task->error, disk == disk_archive() ? ERROR_UNAVAILABLE : ERROR_LOST,
                  "it is missing");
    return NULL;
}

static void verify_part(struct disk_op *disk_op)
{
    read_part(disk_op, disk_op->disk);
}

static void check_resident(struct disk_op *disk_op)
{
    const struct part *part = find_part(disk_op, disk_op->disk);
    if (part)
        slots_check_resident(disk_op->task, part->content);
    if (!disk_op->task->error.code)
        read_part(disk_op, disk_op->disk);
}

static void measure_memory(struct disk_op *disk_op)
{
    disk_op->task->is_memory_ample = !chance_one_in(64);
}

static void scrub_part(struct disk_op *disk_op)
{
    tally(SEEN_SCRUB);
    if (disk_op->task->cancelled)
        error_set(&disk_op->task->error, ERROR_UNAVAILABLE, "the scrub was cancelled");
    else if (read_part(disk_op, disk_op->disk) && disk_op->task->part.ends_scrub)
        make_directory(disk_op)->touched_ms = host_clock_ms(disk_op->daemon->host);
}

static void receive(struct disk_op *disk_op, struct content content)
{
    struct directory *directory = make_directory(disk_op);
    if (disk_op->task->cancelled)
        error_set(&disk_op->task->error, ERROR_UNAVAILABLE, "the copy was cancelled");
    else
        directory_put(directory, disk_op->task->part.number, content);
}

static void copy_from(struct disk_op *disk_op, const struct disk *source)
{
    const struct part *part = read_part(disk_op, source);
    if (part)
        receive(disk_op, part->content);
}

static void rewrite_part(struct disk_op *disk_op)
{
    struct content content;
    memcpy(&content, disk_op->task->part.snapshot, sizeof content);
    receive(disk_op, content);
}

static void fetch_part(struct disk_op *disk_op)
{
    struct task *task = disk_op->task;
    const struct daemon *holder =
        links_reach(disk_op->daemon, task->part.holder, task->part.address);
    struct content shared;
    if (!holder)
        error_set(&task->error, ERROR_UNAVAILABLE, "it does not answer");
    else if (slots_read_shared(holder, task, &shared))
        receive(disk_op, shared);
    else
        copy_from(disk_op, holder->disk);
}

static void archive_part(struct disk_op *disk_op)
{
    copy_from(disk_op, disk_op->daemon->disk);
}

static void unarchive_part(struct disk_op *disk_op)
{
    copy_from(disk_op, disk_archive());
    if (!disk_op->task->error.code)
        tally(SEEN_UNARCHIVING);
}

static void write_index(struct disk_op *disk_op)
{
    indexes_write(disk_op->disk, job_of(disk_op), disk_op->task->index);
}

static struct directory *doomed_directory(const struct disk_op *disk_op)
{
    struct directory *directory = disk_find(disk_op->disk, job_of(disk_op), disk_op->task->ref);
    if (directory)
        history_see_removal(disk_op->disk, directory);
    return directory;
}

static void remove_checkpoint(struct disk_op *disk_op)
{
    struct directory *directory = doomed_directory(disk_op);
    if (directory)
        disk_remove(disk_op->disk, directory);
}

static void remove_temp_dirs(struct disk_op *disk_op)
{
    disk_remove_temp_dirs(disk_op->disk, disk_op->task->prefix.text,
                          disk_op->task->kind == TASK_REMOVE_TEMP);
}

static void purge_work(struct disk_op *disk_op)
{
    disk_remove_temp_dirs(disk_op->disk, "", false);
}

static void scan(struct disk_op *disk_op)
{
    scan_perform(disk_op->disk, disk_op->task);
}

/* What is left of a task that fails, or whose daemon dies under it. */
static void fail_copy(struct disk_op *disk_op)
{
    if (chance_one_in(2))
        make_directory(disk_op);
}

static void fail_removal(struct disk_op *disk_op)
{
    struct directory *directory = doomed_directory(disk_op);
    if (directory)
        directory_drop_some(directory);
}

static void fail_temp_dirs(struct disk_op *disk_op)
{
    disk_jam_temp_dirs(disk_op->disk, disk_op->task->prefix.text);
}

static void fail_start(struct disk_op *disk_op)
{
    disk_op->daemon->may_fail = true;
}

static const struct operation {
    const char *name;
    void (*perform)(struct disk_op *disk_op);
    void (*fail_halfway)(struct disk_op *disk_op); /* NULL if it cannot fail */
} operations[TASK_KIND_COUNT] = {
    [TASK_BIND] = {"bind", bind, do_nothing},
    [TASK_PREPARE_USER] = {"admit user", do_nothing, do_nothing},
    [TASK_MAP_SLOT] = {"map slot", use_slot, do_nothing},
    [TASK_UNMAP_SLOT] = {"unmap slot", use_slot, NULL},
    [TASK_SHARE_PART] = {"share", share_part, fail_copy},
    [TASK_UNSHARE_PARTS] = {"unshare", use_slot, NULL},
    [TASK_CHECK_RESIDENT] = {"check resident", check_resident, do_nothing},
    [TASK_REWRITE_PART] = {"rewrite", rewrite_part, fail_copy},
    [TASK_PRELOAD_PART] = {"preload", do_nothing, NULL},
    [TASK_MEASURE_MEMORY] = {"measure memory", measure_memory, NULL},
    [TASK_TAKE] = {"take", take, do_nothing},
    [TASK_WRITE_PART] = {"write", write_part, fail_copy},
    [TASK_VERIFY_PART] = {"verify", verify_part, do_nothing},
    [TASK_SCRUB_PART] = {"scrub", scrub_part, do_nothing},
    [TASK_FETCH_PART] = {"fetch", fetch_part, fail_copy},
    [TASK_ARCHIVE_UPLOAD] = {"archive", archive_part, fail_copy},
    [TASK_ARCHIVE_DOWNLOAD] = {"unarchive", unarchive_part, fail_copy},
    [TASK_WRITE_INDEX] = {"write index", write_index, do_nothing},
    [TASK_REMOVE_CHECKPOINT] = {"remove", remove_checkpoint, fail_removal},
    [TASK_REMOVE_TEMP] = {"remove temp", remove_temp_dirs, fail_temp_dirs},
    [TASK_REMOVE_WORK] = {"remove work", remove_temp_dirs, fail_temp_dirs},
    [TASK_PURGE_WORK] = {"evict work", purge_work, do_nothing},
    [TASK_SCAN_STORE] = {"scan store", scan, fail_start},
    [TASK_SCAN_JOB] = {"survey job", scan, do_nothing},
    [TASK_INVENTORY] = {"inventory", scan, do_nothing},
    [TASK_MEASURE_DISK] = {"measure disk", scan, do_nothing},
    [TASK_ARCHIVE_PROBE] = {"probe archive", use_archive, do_nothing},
    [TASK_ARCHIVE_CLAIM] = {"claim archive", use_archive, do_nothing},
    [TASK_ARCHIVE_LEASE] = {"lease archive", use_archive, do_nothing},
    [TASK_NEW_IDENTITY] = {"new identity", take_new_identity, NULL},
    [TASK_ARCHIVE_SCRUB] = {"scrub", verify_part, do_nothing},
    [TASK_ARCHIVE_VERIFY] = {"verify", verify_part, do_nothing},
    [TASK_ARCHIVE_WRITE_INDEX] = {"write index", write_index, do_nothing},
    [TASK_ARCHIVE_REMOVE] = {"remove", remove_checkpoint, fail_removal},
    [TASK_ARCHIVE_SCAN_JOB] = {"scan job", scan, do_nothing},
    [TASK_ARCHIVE_INVENTORY] = {"inventory", scan, do_nothing},
};

static bool is_on_a_part(const struct task *task)
{
    enum task_kind kind = task->kind;
    return kind == TASK_WRITE_PART || kind == TASK_VERIFY_PART || kind == TASK_SCRUB_PART ||
           kind == TASK_FETCH_PART || kind == TASK_ARCHIVE_UPLOAD ||
           kind == TASK_ARCHIVE_DOWNLOAD || kind == TASK_ARCHIVE_VERIFY ||
           kind == TASK_ARCHIVE_SCRUB || kind == TASK_CHECK_RESIDENT || kind == TASK_REWRITE_PART;
}

static void trace_disk_op(const struct disk_op *disk_op, const char *stage)
{
    const struct task *task = disk_op->task;
    struct checkpoint_ref ref = {0};
    if (is_on_a_part(task))
        ref = checkpoint_ref_of(task->part.commit->checkpoint);
    else if (task->kind == TASK_REMOVE_CHECKPOINT || task->kind == TASK_ARCHIVE_REMOVE)
        ref = task->ref;
    bool named = ref.id && trace_is_printed();
    trace(disk_op->daemon->host->name, "%s: %s on %s, %s %s %s %s", stage,
          operations[task->kind].name, disk_op->disk->name, task->job.name,
          named ? layout_checkpoint(ref).text : "",
          named && is_on_a_part(task) ? layout_part(task->part.number).text : "",
          task->error.code ? task->error.text : "");
}

static void report(void *subject)
{
    scoped_memory struct disk_op *disk_op = subject;
    struct task *task = disk_op->task;
    if (!disk_op->daemon->alive)
        return;
    trace_disk_op(disk_op, "hears");
    struct part *part = is_on_a_part(task) ? find_part(disk_op, disk_op->disk) : NULL;
    if (part && !task->error.code) {
        part->synced |= task->kind != TASK_VERIFY_PART && task->kind != TASK_SCRUB_PART &&
                        task->kind != TASK_ARCHIVE_VERIFY && task->kind != TASK_ARCHIVE_SCRUB &&
                        task->kind != TASK_CHECK_RESIDENT;
        part->verified_ms = now_ms();
    }
    list_remove(&disk_op->in_daemon);
    if (task->kind != TASK_MEASURE_DISK && task->kind != TASK_ARCHIVE_PROBE &&
        task->kind != TASK_ARCHIVE_LEASE && task->kind != TASK_MEASURE_MEMORY)
        faults_notice_activity(disk_op->daemon->host);
    daemon_feed(disk_op->daemon, &(struct event){.kind = EVENT_TASK_DONE, .task = task});
}

static int64_t latency(void)
{
    return chance_between(0, plan.task_ms) + fault_delay(FAULT_SLOW_TASK);
}

static void perform(void *subject)
{
    struct disk_op *disk_op = subject;
    struct task *task = disk_op->task;
    if (!disk_op->daemon->alive) {
        free(disk_op);
        return;
    }
    int64_t hung_until_ms = disk_op->daemon->host->hung_until_ms;
    if (now_ms() < hung_until_ms && !task_is_on_archive(task)) {
        task->disk_calls = 1;
        agenda_add(hung_until_ms + latency(), &disk_op->daemon->awake_ms, perform, disk_op);
        return;
    }
    const struct operation *operation = &operations[task->kind];
    if (operation->fail_halfway && fault_befalls(FAULT_FAILED_TASK)) {
        error_set(&task->error, chance_one_in(2) ? ERROR_NO_SPACE : ERROR_UNAVAILABLE,
                  "the disk has failed");
        operation->fail_halfway(disk_op);
        disk_op->daemon->has_lacked_room |= task->error.code == ERROR_NO_SPACE;
    } else if (!task_uses_archive(task) ||
               task_check_archive(task, archive_find(disk_op->daemon->host), &task->error)) {
        if (task_uses_archive(task) && disk_op->disk == disk_archive())
            archive_see_use(disk_op->daemon->host);
        operation->perform(disk_op);
    }
    trace_disk_op(disk_op, "does");
    disk_op->performed = true;
    task->progress++;
    agenda_add(now_ms() + latency(), &disk_op->daemon->awake_ms, report, disk_op);
}

static bool share_a_draft(const struct task *a, const struct task *b)
{
    return a->kind == TASK_ARCHIVE_UPLOAD && b->kind == a->kind && job_equal(&a->job, &b->job) &&
           a->part.number == b->part.number &&
           checkpoint_ref_equal(checkpoint_ref_of_copy(a->part.commit, true),
                                checkpoint_ref_of_copy(b->part.commit, true));
}

void store_submit(struct daemon *daemon, struct task *task)
{
    require(operations[task->kind].name, "the simulation does not know task kind %d", task->kind);
    bool archived = task_uses_archive(task) && task->kind != TASK_ARCHIVE_DOWNLOAD;
    list_each (struct disk_op, other, &daemon->disk_ops, in_daemon)
        require(!share_a_draft(task, other->task),
                "whole or absent: %s copies a part to the archive twice at once",
                daemon->host->name);
    struct disk_op *disk_op = memory_new(struct disk_op);
    *disk_op = (struct disk_op){
        .daemon = daemon, .task = task, .disk = archived ? disk_archive() : daemon->disk};
    list_append(&daemon->disk_ops, &disk_op->in_daemon);
    agenda_add(now_ms() + latency(), &daemon->awake_ms, perform, disk_op);
}

void store_abandon(struct daemon *daemon)
{
    list_each (struct disk_op, disk_op, &daemon->disk_ops, in_daemon) {
        const struct operation *operation = &operations[disk_op->task->kind];
        if (!disk_op->performed && operation->fail_halfway)
            operation->fail_halfway(disk_op);
        list_remove(&disk_op->in_daemon);
    }
}

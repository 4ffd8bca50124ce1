/*
 * A task takes effect some time after it is emitted, and the core hears of that later still. So
 * tasks overtake each other both ways, and what one reports may no longer be true.
 */
#include "tests/sim/store.h"

#include <string.h>

#include "common/scope.h"
#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/faults.h"
#include "tests/sim/history.h"
#include "tests/sim/links.h"
#include "tests/sim/slots.h"
#include "tests/sim/scan.h"
#include "tests/sim/trace.h"

struct chore {
    struct list in_daemon;
    struct daemon *daemon;
    struct task *task;
    struct disk *disk; /* that it changes, or else reads */
    bool performed;
};

static size_t job_of(const struct chore *chore)
{
    return story_of(&chore->task->job)->index;
}

static struct part *find_part(const struct chore *chore, const struct disk *disk)
{
    const struct task *task = chore->task;
    return disk_find_part(disk, job_of(chore),
                          checkpoint_ref_of_copy(task->part.commit, disk == disk_archive()),
                          task->part.number);
}

static struct directory *make_directory(const struct chore *chore)
{
    return disk_make_directory(chore->disk, job_of(chore), chore->task->part.commit);
}

static void do_nothing(struct chore *chore)
{
    (void)chore;
}

static void bind(struct chore *chore)
{
    chore->disk->catalog = chore->task->bind.catalog;
}

/* What the node has at the archive's path. */
static struct archive_id find_archive(const struct chore *chore)
{
    const struct disk *archive = disk_archive();
    bool is_mounted = now_ms() >= chore->daemon->host->unmounted_until_ms;
    return is_mounted ? (struct archive_id){archive->catalog, archive->label}
                      : (struct archive_id){0};
}

static void probe_archive(struct chore *chore)
{
    chore->task->probe.found = find_archive(chore);
}

static void claim_archive(struct chore *chore)
{
    struct task *task = chore->task;
    struct disk *archive = disk_archive();
    if (!archive_id_check_claim(task, find_archive(chore), &task->error))
        return;
    require(now_ms() >= chore->daemon->host->unmounted_until_ms,
            "foreign data: %s makes an archive of a bare mount point", chore->daemon->host->name);
    archive->catalog = task->claim.catalog;
    archive->label = task->claim.label = archive->label ? archive->label : task->claim.label;
}

static void use_slot(struct chore *chore)
{
    slots_perform(chore->daemon, chore->task);
}

static void take_dir(struct chore *chore, struct taken_dir *dir)
{
    struct scrap *scrap = disk_find_scrap(chore->disk, dir->name.text);
    if (scrap) {
        scrap->taken = true;
        names_add(&dir->files, scrap->content.part == NO_PART ? "stray" : "state");
    } else if (*dir->name.text && !dir->discard) {
        error_set(&chore->task->error, ERROR_INVALID, "the directory to save is gone");
    }
}

static void take(struct chore *chore)
{
    take_dir(chore, &chore->task->take.main);
    take_dir(chore, &chore->task->take.shard);
}

static void write_part(struct chore *chore)
{
    struct task *task = chore->task;
    struct content content;
    if (task->part.image) {
        memcpy(&content, task->part.image, sizeof content);
    } else {
        const struct scrap *scrap = disk_find_scrap(chore->disk, task->part.taken.text);
        require(scrap && scrap->taken, "whole or absent: %s removed %s before it was stored",
                chore->disk->name, task->part.taken.text);
        content = scrap->content;
        disk_remove_scraps(chore->disk, task->part.taken.text, true);
    }
    require(!find_part(chore, chore->disk), "whole or absent: %s writes over a part",
            chore->disk->name);
    directory_put(make_directory(chore), task->part.number, content);
    task->part.bytes = PART_BYTES;
}

/* What an archive does not show may only be late. */
static const struct part *read_part(struct chore *chore, const struct disk *disk)
{
    const struct part *part = find_part(chore, disk);
    struct task *task = chore->task;
    require(*task->job.name, "one answer: a manifest cannot be checked without its job's name");
    if (part && part->state == PART_SOUND)
        return part;
    if (part && part->state == PART_CORRUPT)
        error_set(&task->error, ERROR_LOST, "its checksum is wrong");
    else
        error_set(&task->error, disk == disk_archive() ? ERROR_UNAVAILABLE : ERROR_LOST,
                  "it is missing");
    return NULL;
}

static void verify_part(struct chore *chore)
{
    read_part(chore, chore->disk);
}

static void scrub_part(struct chore *chore)
{
    tally(SEEN_SCRUB);
    if (chore->task->cancelled)
        error_set(&chore->task->error, ERROR_UNAVAILABLE, "the scrub was broken off");
    else if (read_part(chore, chore->disk) && chore->task->part.ends_scrub)
        make_directory(chore)->touched_ms = host_clock_ms(chore->daemon->host);
}

static void receive(struct chore *chore, struct content content)
{
    struct directory *directory = make_directory(chore);
    if (chore->task->cancelled)
        error_set(&chore->task->error, ERROR_UNAVAILABLE, "the copy was broken off");
    else
        directory_put(directory, chore->task->part.number, content);
}

static void copy_from(struct chore *chore, const struct disk *source)
{
    const struct part *part = read_part(chore, source);
    if (part)
        receive(chore, part->content);
}

static void fetch_part(struct chore *chore)
{
    struct task *task = chore->task;
    const struct daemon *holder = links_reach(chore->daemon, task->part.holder, task->part.address);
    struct content shared;
    if (!holder)
        error_set(&task->error, ERROR_UNAVAILABLE, "it does not answer");
    else if (slots_read_shared(holder, task, &shared))
        receive(chore, shared);
    else
        copy_from(chore, holder->disk);
}

static void archive_part(struct chore *chore)
{
    copy_from(chore, chore->daemon->disk);
}

static void unarchive_part(struct chore *chore)
{
    copy_from(chore, disk_archive());
    if (!chore->task->error.code)
        tally(SEEN_UNARCHIVING);
}

static void write_index(struct chore *chore)
{
    Pb__JobIndex **index = &chore->disk->indexes[job_of(chore)];
    message_free(*index);
    *index = message_copy(chore->task->index);
}

static struct directory *doomed_directory(const struct chore *chore)
{
    struct directory *directory = disk_find(chore->disk, job_of(chore), chore->task->ref);
    if (directory)
        history_see_removal(chore->disk, directory);
    return directory;
}

static void remove_checkpoint(struct chore *chore)
{
    struct directory *directory = doomed_directory(chore);
    if (directory)
        disk_remove(chore->disk, directory);
}

static void remove_scraps(struct chore *chore)
{
    disk_remove_scraps(chore->disk, chore->task->prefix.text,
                       chore->task->kind == TASK_REMOVE_TEMP);
}

static void purge_work(struct chore *chore)
{
    disk_remove_scraps(chore->disk, "", false);
}

static void scan(struct chore *chore)
{
    scan_perform(chore->disk, chore->task);
}

/* What is left of a task that fails, or whose daemon dies under it. */
static void botch_copy(struct chore *chore)
{
    if (chance_one_in(2))
        make_directory(chore);
}

static void botch_removal(struct chore *chore)
{
    struct directory *directory = doomed_directory(chore);
    if (directory)
        directory_drop_some(directory);
}

static void botch_scraps(struct chore *chore)
{
    disk_jam_scraps(chore->disk, chore->task->prefix.text);
}

static void botch_start(struct chore *chore)
{
    chore->daemon->may_fail = true;
}

static const struct operation {
    const char *name;
    void (*perform)(struct chore *chore);
    void (*botch)(struct chore *chore); /* NULL if it cannot fail */
} operations[TASK_KIND_COUNT] = {
    [TASK_BIND] = {"bind", bind, do_nothing},
    [TASK_PREPARE_USER] = {"admit user", do_nothing, do_nothing},
    [TASK_MAP_SLOT] = {"map slot", use_slot, do_nothing},
    [TASK_UNMAP_SLOT] = {"unmap slot", use_slot, NULL},
    [TASK_SHARE_IMAGE] = {"share", use_slot, NULL},
    [TASK_UNSHARE_IMAGES] = {"unshare", use_slot, NULL},
    [TASK_TAKE] = {"take", take, do_nothing},
    [TASK_WRITE_PART] = {"write", write_part, botch_copy},
    [TASK_VERIFY_PART] = {"verify", verify_part, do_nothing},
    [TASK_SCRUB_PART] = {"scrub", scrub_part, do_nothing},
    [TASK_FETCH_PART] = {"fetch", fetch_part, botch_copy},
    [TASK_ARCHIVE_UPLOAD] = {"archive", archive_part, botch_copy},
    [TASK_ARCHIVE_DOWNLOAD] = {"unarchive", unarchive_part, botch_copy},
    [TASK_WRITE_INDEX] = {"write mark", write_index, do_nothing},
    [TASK_REMOVE_CHECKPOINT] = {"remove", remove_checkpoint, botch_removal},
    [TASK_REMOVE_TEMP] = {"remove temp", remove_scraps, botch_scraps},
    [TASK_REMOVE_WORK] = {"remove work", remove_scraps, botch_scraps},
    [TASK_PURGE_WORK] = {"evict work", purge_work, do_nothing},
    [TASK_SCAN_STORE] = {"survey store", scan, botch_start},
    [TASK_SCAN_JOB] = {"survey job", scan, do_nothing},
    [TASK_INVENTORY] = {"take stock", scan, do_nothing},
    [TASK_MEASURE_DISK] = {"measure disk", scan, do_nothing},
    [TASK_ARCHIVE_PROBE] = {"probe archive", probe_archive, do_nothing},
    [TASK_ARCHIVE_CLAIM] = {"claim archive", claim_archive, do_nothing},
    [TASK_ARCHIVE_VERIFY] = {"verify", verify_part, do_nothing},
    [TASK_ARCHIVE_WRITE_INDEX] = {"write index", write_index, do_nothing},
    [TASK_ARCHIVE_REMOVE] = {"remove", remove_checkpoint, botch_removal},
    [TASK_ARCHIVE_SCAN_JOB] = {"scan job", scan, do_nothing},
    [TASK_ARCHIVE_INVENTORY] = {"inventory", scan, do_nothing},
};

static bool is_on_a_part(const struct task *task)
{
    enum task_kind kind = task->kind;
    return kind == TASK_WRITE_PART || kind == TASK_VERIFY_PART || kind == TASK_SCRUB_PART ||
           kind == TASK_FETCH_PART || kind == TASK_ARCHIVE_UPLOAD || kind == TASK_ARCHIVE_DOWNLOAD || kind == TASK_ARCHIVE_VERIFY;
}

static void trace_chore(const struct chore *chore, const char *stage)
{
    const struct task *task = chore->task;
    struct checkpoint_ref ref = {0};
    if (is_on_a_part(task))
        ref = checkpoint_ref_of(task->part.commit->checkpoint);
    else if (task->kind == TASK_REMOVE_CHECKPOINT || task->kind == TASK_ARCHIVE_REMOVE)
        ref = task->ref;
    bool named = ref.id && trace_is_printed();
    trace(chore->daemon->host->name, "%s: %s on %s, %s %s %s %s", stage,
          operations[task->kind].name, chore->disk->name, task->job.name,
          named ? layout_checkpoint(ref).text : "",
          named && is_on_a_part(task) ? layout_part(task->part.number).text : "",
          task->error.code ? task->error.text : "");
}

static void report(void *subject)
{
    scoped_memory struct chore *chore = subject;
    struct task *task = chore->task;
    if (!chore->daemon->alive)
        return;
    trace_chore(chore, "hears");
    struct part *part = is_on_a_part(task) ? find_part(chore, chore->disk) : NULL;
    if (part && !task->error.code) {
        part->synced |= task->kind != TASK_VERIFY_PART && task->kind != TASK_SCRUB_PART && task->kind != TASK_ARCHIVE_VERIFY;
        part->verified_ms = now_ms();
    }
    list_remove(&chore->in_daemon);
    if (task->kind != TASK_MEASURE_DISK && task->kind != TASK_ARCHIVE_PROBE)
        faults_notice_activity(chore->daemon->host);
    daemon_feed(chore->daemon, &(struct event){.kind = EVENT_TASK_DONE, .task = task});
}

static int64_t latency(void)
{
    return chance_between(0, plan.task_ms) + fault_delay(FAULT_SLOW_TASK);
}

static void perform(void *subject)
{
    struct chore *chore = subject;
    struct task *task = chore->task;
    if (!chore->daemon->alive) {
        free(chore);
        return;
    }
    const struct operation *operation = &operations[task->kind];
    if (operation->botch && fault_befalls(FAULT_FAILED_TASK)) {
        error_set(&task->error, chance_one_in(2) ? ERROR_NO_SPACE : ERROR_UNAVAILABLE,
                  "the disk has failed");
        operation->botch(chore);
    } else if (!task_uses_archive(task) ||
               archive_id_check_use(task, find_archive(chore), &task->error)) {
        operation->perform(chore);
    }
    trace_chore(chore, "does");
    chore->performed = true;
    task->progress++;
    agenda_add(now_ms() + latency(), &chore->daemon->awake_ms, report, chore);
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
    list_each (struct chore, other, &daemon->chores, in_daemon)
        require(!share_a_draft(task, other->task),
                "whole or absent: %s copies a part to the archive twice at once",
                daemon->host->name);
    struct chore *chore = memory_new(struct chore);
    *chore = (struct chore){
        .daemon = daemon, .task = task, .disk = archived ? disk_archive() : daemon->disk};
    list_append(&daemon->chores, &chore->in_daemon);
    agenda_add(now_ms() + latency(), &daemon->awake_ms, perform, chore);
}

void store_abandon(struct daemon *daemon)
{
    list_each (struct chore, chore, &daemon->chores, in_daemon) {
        const struct operation *operation = &operations[chore->task->kind];
        if (!chore->performed && operation->botch)
            operation->botch(chore);
        list_remove(&chore->in_daemon);
    }
}

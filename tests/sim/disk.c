#include "tests/sim/disk.h"

#include <string.h>

#include "common/text.h"
#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/tally.h"

enum {
    /* How long ext4 may take to commit what nobody has synced. */
    JOURNAL_MS = 5000,
    /* A node's id ends in its disk's index, and is otherwise random. */
    INDEX_BITS = 16,
};

static struct {
    struct disk **all;
    size_t count;
    struct disk *archive;
} disks;

struct disk *disk_new(const char *name)
{
    struct disk *disk = memory_new(struct disk);
    disk->name = name;
    disk->node = (1 + (uint64_t)chance_below(UINT16_MAX)) << INDEX_BITS | disks.count;
    list_init(&disk->directories);
    list_init(&disk->removed);
    list_init(&disk->temp_dirs);
    array_append(disks.all, disks.count, disk);
    return disk;
}

struct disk *disk_of_node(uint64_t node)
{
    return disks.all[node % (1U << INDEX_BITS)];
}

struct disk *disk_archive(void)
{
    if (!disks.archive)
        disks.archive = disk_new("archive");
    return disks.archive;
}

bool disk_has_job(const struct disk *disk, size_t job)
{
    list_each (struct directory, directory, &disk->directories, link)
        if (directory->job == job)
            return true;
    return disk->indexes[job] != NULL;
}

struct directory *disk_find(const struct disk *disk, size_t job, struct checkpoint_ref ref)
{
    list_each (struct directory, directory, &disk->directories, link)
        if (directory->job == job && checkpoint_ref_equal(directory->ref, ref))
            return directory;
    return NULL;
}

static size_t place_of(const struct directory *directory, uint32_t number)
{
    size_t place = 0;
    while (place < directory->count && directory->parts[place].number < number)
        place++;
    return place;
}

static struct part *find_part(const struct directory *directory, uint32_t number)
{
    size_t place = place_of(directory, number);
    bool found = place < directory->count && directory->parts[place].number == number;
    return found ? &directory->parts[place] : NULL;
}

struct part *disk_find_part(const struct disk *disk, size_t job, struct checkpoint_ref ref,
                            uint32_t number)
{
    const struct directory *directory = disk_find(disk, job, ref);
    return directory ? find_part(directory, number) : NULL;
}

struct directory *disk_make_directory(struct disk *disk, size_t job, const Pb__CommitRecord *commit)
{
    struct checkpoint_ref ref = checkpoint_ref_of_copy(commit, disk == disk_archive());
    struct directory *directory = disk_find(disk, job, ref);
    if (directory)
        return directory;
    Pb__CommitRecord manifest = *commit;
    manifest.n_holdings = 0;
    directory = memory_new(struct directory);
    *directory = (struct directory){.job = job, .ref = ref, .manifest = message_copy(&manifest)};
    list_append(&disk->directories, &directory->link);
    return directory;
}

void directory_put(struct directory *directory, uint32_t number, struct content content)
{
    size_t place = place_of(directory, number);
    if (!find_part(directory, number)) {
        array_append(directory->parts, directory->count, (struct part){0});
        memmove(&directory->parts[place + 1], &directory->parts[place],
                (directory->count - 1 - place) * sizeof(struct part));
        directory->parts[place] = (struct part){0};
    }
    struct part *part = &directory->parts[place];
    *part = (struct part){.number = number,
                          .content = content,
                          .verified_ms = part->verified_ms,
                          .replaces = part->synced || part->replaces,
                          .replaced_state = part->synced ? part->state : part->replaced_state};
}

static void drop(struct directory *directory, size_t place)
{
    memmove(&directory->parts[place], &directory->parts[place + 1],
            (--directory->count - place) * sizeof(struct part));
}

void directory_drop_some(struct directory *directory)
{
    for (size_t i = directory->count; i-- > 0;)
        if (chance_one_in(2))
            drop(directory, i);
}

void disk_remove(struct disk *disk, struct directory *directory)
{
    directory->removed_ms = now_ms();
    list_remove(&directory->link);
    list_append(&disk->removed, &directory->link);
}

void disk_sync_parts(struct disk *disk)
{
    list_each (struct directory, directory, &disk->directories, link)
        for (size_t i = 0; i < directory->count; i++)
            directory->parts[i].synced = true;
}

void disk_lose_power(struct disk *disk)
{
    list_each (struct directory, directory, &disk->removed, link) {
        if (now_ms() - directory->removed_ms > JOURNAL_MS || chance_one_in(2) ||
            disk_find(disk, directory->job, directory->ref))
            continue;
        list_remove(&directory->link);
        list_append(&disk->directories, &directory->link);
        if (chance_one_in(2))
            directory_drop_some(directory);
        tally(SEEN_UNSYNCED_LOSS);
    }
    list_each (struct directory, directory, &disk->directories, link) {
        for (size_t i = directory->count; i-- > 0;) {
            struct part *part = &directory->parts[i];
            if (part->synced || chance_one_in(4))
                continue;
            if (part->replaces)
                part->state = part->replaced_state;
            else
                drop(directory, i);
            tally(SEEN_UNSYNCED_LOSS);
        }
    }
    disk_sync_parts(disk);
}

/* Newer ones are likelier, since they matter more. */
struct part *disk_any_part(const struct disk *disk)
{
    struct part *chosen = NULL;
    list_each (struct directory, directory, &disk->directories, link) {
        struct part *part =
            directory->count ? &directory->parts[chance_below(directory->count)] : NULL;
        if (part && part->state == PART_INTACT && (!chosen || !chance_one_in(3)))
            chosen = part;
    }
    return chosen;
}

void disk_add_temp_dir(struct disk *disk, struct layout_name name, struct content content)
{
    struct temp_dir *temp_dir = memory_new(struct temp_dir);
    *temp_dir = (struct temp_dir){.name = name, .content = content};
    list_append(&disk->temp_dirs, &temp_dir->link);
}

struct temp_dir *disk_find_temp_dir(const struct disk *disk, const char *name)
{
    list_each (struct temp_dir, temp_dir, &disk->temp_dirs, link)
        if (strcmp(temp_dir->name.text, name) == 0)
            return temp_dir;
    return NULL;
}

void disk_remove_temp_dirs(struct disk *disk, const char *prefix, bool taken_too)
{
    list_each (struct temp_dir, temp_dir, &disk->temp_dirs, link) {
        if (text_after(prefix, temp_dir->name.text) && (taken_too || !temp_dir->taken)) {
            list_remove(&temp_dir->link);
            free(temp_dir);
        }
    }
}

void disk_jam_temp_dirs(struct disk *disk, const char *prefix)
{
    list_each (struct temp_dir, temp_dir, &disk->temp_dirs, link)
        temp_dir->stuck |= text_after(prefix, temp_dir->name.text) != NULL;
}

/*
 * What a node's disk, or the archive, holds. A part has no bytes, only the identity of what a
 * worker wrote, so that any mix-up shows. What a fault has destroyed leaves a trace, so that the
 * checks can tell it from what a daemon has removed.
 */
#pragma once

#include "tests/sim/plan.h"

struct content {
    const struct launch *launch;
    uint32_t step, part;
};

enum {
    /* As a part: the main directory of a rank that is not the chief. */
    NO_PART = UINT32_MAX >> 1
};

struct part {
    uint32_t number;
    struct content content;
    enum part_state {
        PART_INTACT,
        PART_CORRUPT,
        PART_VANISHED,
    } state;
    bool synced;
    bool replaces; /* a synced part, which a power cut may bring back */
    enum part_state replaced_state;
    int64_t verified_ms; /* when the core last heard that it is intact */
};

/* Of one checkpoint. */
struct directory {
    struct list link;
    size_t job;
    struct checkpoint_ref ref;
    Pb__CommitRecord *manifest;
    struct part *parts; /* in order */
    size_t count;
    int64_t touched_ms; /* when it was last scrubbed, by its node's clock */
    int64_t removed_ms;
};

/* A worker's directory. */
struct temp_dir {
    struct list link;
    struct layout_name name;
    struct content content;
    bool taken;
    bool stuck; /* its removal was made to fail */
};

struct disk {
    const char *name;
    uint64_t node, catalog;
    uint64_t label, generation; /* of the archive */
    struct archive_leases leases;
    Pb__KnownNodes *known_nodes;
    bool is_volatile; /* as its daemon says; it loses no more than any other */
    bool is_clone;    /* it has another's identity, and none of its files */
    bool wiped;       /* and so replaced by another */
    bool is_registered;
    bool given_up;     /* the catalog has at some time had its node as gone */
    Pb__NodeMode mode; /* as the catalog has it */
    struct list directories, removed, temp_dirs;
    Pb__JobIndex *indexes[MOST_JOBS], *bases[MOST_JOBS]; /* the second as last written whole */
};

/* Disks are never freed. */
struct disk *disk_new(const char *name);
struct disk *disk_of_node(uint64_t node);
struct disk *disk_archive(void);

bool disk_has_job(const struct disk *disk, size_t job);
/* These return NULL if there is none. A part that has vanished is still found. */
struct directory *disk_find(const struct disk *disk, size_t job, struct checkpoint_ref ref);
struct part *disk_find_part(const struct disk *disk, size_t job, struct checkpoint_ref ref,
                            uint32_t number);

struct directory *disk_make_directory(struct disk *disk, size_t job,
                                      const Pb__CommitRecord *commit);
/* In place of any other. It is not synced yet. */
void directory_put(struct directory *directory, uint32_t number, struct content content);
void directory_drop_some(struct directory *directory);
/* This is not synced either, for some seconds. */
void disk_remove(struct disk *disk, struct directory *directory);

void disk_sync_parts(struct disk *disk);
/* Undoes any of what is not synced. */
void disk_lose_power(struct disk *disk);
/* NULL if it has none that is intact. */
struct part *disk_any_part(const struct disk *disk);

void disk_add_temp_dir(struct disk *disk, struct layout_name name, struct content content);
struct temp_dir *disk_find_temp_dir(const struct disk *disk, const char *name);
void disk_remove_temp_dirs(struct disk *disk, const char *prefix, bool taken_too);
void disk_jam_temp_dirs(struct disk *disk, const char *prefix);

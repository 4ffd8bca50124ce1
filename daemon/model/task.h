/*
 * Disk work. The core fills in a task and emits it; the store performs it on some other thread;
 * it comes back as an event. Until then the core changes nothing that the task points to.
 */
#pragma once

#include <stdatomic.h>

#include "common/checksum.h"
#include "common/error.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/model/archive_owner.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "proto/limits.h"

struct core;

enum task_kind {
    /* On this node's store. Each comment starts with the member of the union that the task uses. */
    TASK_BIND, /* known_nodes: record which catalog the store belongs to, and its other nodes */
    TASK_NEW_IDENTITY,   /* known_nodes: make the store another node, from the next start on */
    TASK_PREPARE_USER,   /* prepare: make the directories of job.uid */
    TASK_MAP_SLOT,       /* slot */
    TASK_UNMAP_SLOT,     /* slot */
    TASK_CHECK_RESIDENT, /* part: seal and verify its snapshot, and see that its file is untouched
                          */
    TASK_REWRITE_PART,   /* part: store it from its resident snapshot, in place of any other */
    TASK_PRELOAD_PART,   /* preload: read it into the page cache, if it is here and there is room */
    TASK_MEASURE_MEMORY, /* is_memory_ample */
    TASK_TAKE,           /* take: move a worker's directories out of its reach, and check them */
    TASK_WRITE_PART,     /* part: store it, hashed and synced */
    TASK_SHARE_PART,     /* part: hash it, and serve fetches before it is stored */
    TASK_UNSHARE_PARTS,  /* ref */
    TASK_VERIFY_PART,    /* part */
    TASK_SCRUB_PART,     /* part: the same, slowly, and from the disk and not its cache */
    TASK_FETCH_PART,     /* part: store a verified copy from the holder, in place of any other */
    TASK_WRITE_INDEX,    /* index */
    TASK_REMOVE_CHECKPOINT, /* ref */
    TASK_REMOVE_TEMP,       /* prefix: workers' directories, whether taken or not */
    TASK_REMOVE_WORK,       /* prefix: only those that were not taken */
    TASK_PURGE_WORK,   /* remove all that job.uid is writing, and fail the saves that it is for */
    TASK_SCAN_STORE,   /* jobs: those with a checkpoint or an index */
    TASK_SCAN_JOB,     /* scan */
    TASK_INVENTORY,    /* inventory: all that it has, for a rebuild */
    TASK_MEASURE_DISK, /* disk */

    /* On the archive. These are all that any kind of archive must do. */
    TASK_ARCHIVE_PROBE,    /* ownership: say what is at the archive's address, and change nothing */
    TASK_ARCHIVE_CLAIM,    /* ownership: make it a catalog's, if it is still what `archive` says */
    TASK_ARCHIVE_LEASE,    /* ownership: add this node's lease, and then remove the others */
    TASK_ARCHIVE_UPLOAD,   /* part: store a verified copy from this node, or verify the one there */
    TASK_ARCHIVE_DOWNLOAD, /* part: store a verified copy on this node */
    TASK_ARCHIVE_VERIFY,   /* part */
    TASK_ARCHIVE_SCRUB,    /* part: the same, slowly */
    TASK_ARCHIVE_WRITE_INDEX, /* index */
    TASK_ARCHIVE_REMOVE,      /* ref */
    TASK_ARCHIVE_SCAN_JOB,    /* scan */
    TASK_ARCHIVE_INVENTORY,   /* inventory */
    TASK_KIND_COUNT,
};

enum {
    /* Past this many, files that only a non-chief wrote may go without a warning. */
    TAKE_LISTED_FILES = 1024
};

struct taken_dir {
    struct layout_name name; /* in: empty if there is no such directory */
    bool discard;            /* in: only list it; nothing in it is checked */
    bool empty;              /* out */
    uint64_t disk_bytes;     /* out */
    struct names files;      /* out: at most TAKE_LISTED_FILES */
};

struct found_checkpoint {
    struct checkpoint_ref ref; /* first, for checkpoint_ref_compare() */
    struct numbers parts;      /* sorted */
    int64_t touched_ms;        /* with the parts: the Unix time of its last scrub, or 0 */
};

struct scan {
    bool with_parts;                /* in */
    struct found_checkpoint *found; /* sorted */
    size_t count;
    uint64_t index_catalog, index_sequence; /* 0 without an index */
};

struct ownership_work {
    /* What a probe has found, with the label of `archive` if it has that one. For a claim,
     * in: the catalog, and a label in case it has none; out: what it then is. */
    struct archive_id id;
    struct archive_lease own;     /* to add */
    struct archive_leases others; /* all that a probe finds; for the rest, those to remove */
    bool is_volatile;
    bool is_misconfigured; /* the error is one that only an operator can end */
};

/* The slot that a resident part is in. */
struct resident_memory {
    int fd;
    void *start;
    uint64_t bytes;
    /* Out, from the check that has sealed it and found the part intact. Later ones leave them. */
    struct blob manifest;
    checksum digest; /* of the part's checksums */
};

struct task {
    enum task_kind kind;
    struct job job;

    struct archive_id archive;     /* for a task on the archive: the only one that it may use */
    struct disk_limits limits;     /* of what it takes, stores or measures */
    struct error error;            /* out: Lost if, and only if, what it read is damaged */
    atomic_uint_fast64_t progress; /* the store counts it up as it goes */
    atomic_int disk_calls; /* of a fetch: how many of its threads are in a call to the disk */
    atomic_bool cancelled; /* the core may set this at any time, to end a copy early */

    union {
        struct checkpoint_ref ref;
        struct layout_name prefix;
        struct {
            bool again; /* they were synced before */
        } prepare;
        struct {
            uint64_t bytes;
            void *memory;
            int fd; /* out: for the worker */
            bool keeps_fd;
            int kept_fd; /* out: a second one if so, or -1 */
        } slot;
        struct {
            struct checkpoint_ref ref;
            uint32_t part;
        } preload;
        bool is_memory_ample;
        struct {
            struct taken_dir main, shard;
            uint64_t waiting_bytes; /* in: what its user has handed over before, and is unsettled */
            struct disk_space space; /* out */
        } take;
        struct {
            const Pb__CommitRecord *commit;
            uint32_t number;
            struct layout_name taken; /* the source of a write, unless it is `image` */
            const void *snapshot;     /* at a multiple of SLOT_ALIGNMENT */
            uint64_t bytes;       /* in, what the source of a write takes; out, what was handled */
            bool is_absence_loss; /* it has been in the archive for long enough to show there */
            bool ends_scrub; /* of its checkpoint, which is stamped if this part is intact too */
            struct resident_memory *resident; /* that `snapshot` is in */
            uint64_t holder;                  /* the source of a fetch */
            char address[LIMIT_ADDRESS_BYTES + 1];
        } part;
        const Pb__KnownNodes *known_nodes;
        struct ownership_work ownership;
        const Pb__JobIndex *index;
        struct {
            struct job *items;
            size_t count;
        } jobs;
        struct scan scan;
        struct {
            Pb__Inventory **items;
            size_t count;
        } inventory;
        struct disk_use disk;
    };

    /* The rest is the core's own. */
    void (*done)(struct core *core, struct task *task);
    void *owner;
    bool *progressed; /* set at each tick that sees progress */
    uint64_t seen_progress;
    int64_t progressed_ms;
    struct list link;
};

/* With the results that its kind has. */
void task_free(struct task *task);
bool task_is_on_archive(const struct task *task);
/* Whether it reads or changes what the archive holds, and so must check that archive's identity. */
bool task_uses_archive(const struct task *task);
/* Fails if such a task must leave alone what it has found at the archive's address. */
bool task_check_archive(const struct task *task, struct archive_id found, struct error *error);

const struct found_checkpoint *scan_find(const struct scan *scan, struct checkpoint_ref ref);
void scan_clear(struct scan *scan);

static inline struct checkpoint_ref checkpoint_ref_of(const Pb__Checkpoint *checkpoint)
{
    return (struct checkpoint_ref){.id = checkpoint->id, .attempt = checkpoint->attempt};
}

static inline struct checkpoint_ref checkpoint_ref_of_copy(const Pb__CommitRecord *commit,
                                                           bool in_archive)
{
    struct checkpoint_ref ref = checkpoint_ref_of(commit->checkpoint);
    ref.generation = in_archive ? commit->generation : 0;
    return ref;
}

static inline int checkpoint_ref_compare(const void *left, const void *right)
{
    const struct checkpoint_ref *a = left;
    const struct checkpoint_ref *b = right;
    if (a->id != b->id)
        return COMPARE(a->id, b->id);
    return a->attempt != b->attempt ? COMPARE(a->attempt, b->attempt)
                                    : COMPARE(a->generation, b->generation);
}

static inline bool checkpoint_ref_equal(struct checkpoint_ref a, struct checkpoint_ref b)
{
    return checkpoint_ref_compare(&a, &b) == 0;
}

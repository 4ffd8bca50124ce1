/*
 * The names of things in a store. The core hands these paths to clients, and the store makes them.
 *
 *   users/UID/work/SESSION.TICKET.main     what a worker is writing
 *   users/UID/temp/                        what was handed over, and what is being removed
 *   users/UID/jobs/KEY/ID-ATTEMPT/chief    a stored part, beside chief.manifest
 *   indexes/UID/KEY                          what this node last heard of a job
 *   empty                                  stands for any part that has no files
 */
#pragma once

#include <stdint.h>

#include "common/error.h"
#include "common/job_key.h"

#define LAYOUT_USERS "users"
#define LAYOUT_WORK "work"
#define LAYOUT_TEMP "temp"
#define LAYOUT_JOBS "jobs"
#define LAYOUT_INDEXES "marks"
#define LAYOUT_EMPTY "empty"
#define LAYOUT_SCRUBBED "scrubbed"

enum {
    LAYOUT_NAME_SIZE = JOB_KEY_SIZE
};

/* One component of a path. */
struct layout_name {
    char text[LAYOUT_NAME_SIZE];
};

struct job {
    uint32_t uid;
    struct layout_name key;              /* stands for the name in paths and catalog keys */
    char name[LIMIT_JOB_NAME_BYTES + 1]; /* empty if the job is only known from its directory */
};

/* An id alone is not enough: a failed save's id may be used again by a later attempt. */
struct checkpoint_ref {
    uint64_t id, attempt;
    uint32_t generation; /* of a copy in the archive; 0 on a node */
};

enum {
    CHIEF_PART = 0
};

static inline uint32_t part_of_shard(uint32_t rank)
{
    return rank + 1;
}

static inline uint32_t shard_of_part(uint32_t part)
{
    return part - 1;
}

void job_init(struct job *job, uint32_t uid, const char *name);
/* Returns false if `key` is not one that job_init() makes. */
bool job_init_from_key(struct job *job, uint32_t uid, const char *key);
bool job_equal(const struct job *a, const struct job *b);
/* For qsort(). */
int job_compare(const void *left, const void *right);

/* Of a job or a series. */
struct layout_name layout_key(const char *name);
struct layout_name layout_checkpoint(struct checkpoint_ref ref);
/* Returns false if `name` is not one that layout_checkpoint() makes. */
bool layout_parse_checkpoint(const char *name, struct checkpoint_ref *ref);
struct layout_name layout_part(uint32_t part);
struct layout_name layout_manifest(uint32_t part);
/* Returns false if `name` is not one that layout_manifest() makes. */
bool layout_parse_manifest(const char *name, uint32_t *part);
struct layout_name layout_user(uint32_t uid);
struct layout_name layout_work_dir(const char *session, uint64_t ticket, const char *suffix);

/* These return absolute paths, which the caller frees. */
char *layout_work_prefix(const char *state_dir, uint32_t uid, const char *session);
char *layout_checkpoint_path(const char *state_dir, const struct job *job,
                             struct checkpoint_ref ref);

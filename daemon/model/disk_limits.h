/* What a save may not exceed on this node's disk, and what takes that up. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* All zeros bounds nothing. */
struct disk_limits {
    uint64_t quota_bytes;
    uint64_t reserve_bytes, reserve_percent;
};

struct disk_space {
    uint64_t free_bytes, total_bytes;
};

/* Whose unsaved files to measure, which takes a walk through them. */
enum walk_scope {
    WALK_NOTHING,
    WALK_ONE_USER, /* the task's */
    WALK_ALL_USERS,
};

struct disk_use {
    enum walk_scope scope; /* in */
    struct disk_space space;
    struct job_use {
        uint32_t uid;
        char *name;
        uint64_t bytes;
    } * jobs;
    size_t job_count;
    struct unsaved_use {
        uint32_t uid;
        uint64_t writing_bytes, taken_bytes;
    } * unsaved;
    size_t unsaved_count;
};

void disk_use_clear(struct disk_use *use);

bool disk_limits_have_reserve(const struct disk_limits *limits);
uint64_t disk_limits_reserve_bytes(const struct disk_limits *limits, struct disk_space space);
/* Whether that many more bytes fit. They fail with NoSpace. */
bool disk_limits_check_reserve(const struct disk_limits *limits, struct disk_space space,
                               uint64_t bytes, struct error *error);
bool disk_limits_check_quota(const struct disk_limits *limits, uint32_t uid, uint64_t used_bytes,
                             uint64_t bytes, struct error *error);

/* The daemon's settings. Each flag is also a key of the file. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <stdio.h>

#include "proto/limits.h"

enum {
    SETTINGS = 35,
    /* In place of a line's number. */
    ORIGIN_DEFAULT = 0,
    ORIGIN_FLAG = -1,
};

/* Each names all that the one before does. */
enum labels {
    LABELS_NONE,
    LABELS_USERS,
    LABELS_JOBS,
};

/* Of a disk. At least one of the two is 0. */
struct share {
    uint64_t bytes, percent;
};

/* Text that is not set is empty. A quota, a cap or a period that is off is 0. */
struct config {
    char state_dir[LIMIT_STATE_DIR_BYTES + 1];
    char socket[PATH_MAX];
    char node[LIMIT_NAME_BYTES + 1];
    char domain[LIMIT_NAME_BYTES + 1];
    char listen[LIMIT_ADDRESS_BYTES + 1];
    char advertise[LIMIT_ADDRESS_BYTES + 1];
    char key_file[PATH_MAX];
    char catalog[LIMIT_CATALOG_BYTES + 1];
    char etcd_ca[PATH_MAX], etcd_cert[PATH_MAX], etcd_key[PATH_MAX];
    char archive[LIMIT_STATE_DIR_BYTES + 1];
    char metrics[LIMIT_ADDRESS_BYTES + 1];
    uint64_t archive_keep, s3_addressing, s3_instance_metadata;
    uint64_t snapshot_memory_bytes;
    uint64_t user_disk_bytes, user_snapshot_bytes, user_connections;
    struct share disk_reserve;
    uint64_t save_bandwidth, copy_bandwidth, scrub_bandwidth; /* in bytes a second */
    uint64_t failure_timeout_ms, repair_after_ms, stop_timeout_ms, idle_timeout_ms;
    uint64_t stall_after_ms, expire_after_ms, scrub_every_ms, keep_finished_ms, keep_in_memory_ms;
    uint64_t metrics_labels, log_level;

    char file[PATH_MAX];   /* that was read, if one was */
    int origins[SETTINGS]; /* the line that each setting is on */
};

/* Who has started the daemon. It decides some defaults, and what stops the daemon. */
enum starter {
    STARTER_OPERATOR, /* by hand, or as a service */
    STARTER_CLIENT,   /* that found no daemon */
    STARTER_RUN,      /* `epochctl run` */
};

/* What the command line gave, and NULL for what it did not. */
struct config_flags {
    char **arguments; /* all of them, to start again with */
    enum starter starter;
    const char *file;
    const char *values[SETTINGS];
};

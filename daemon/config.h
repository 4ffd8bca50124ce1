/* Settings: defaults, then the file, then flags. Each flag is also a key of the file. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <stdio.h>

#include "proto/error.h"

#define EMBEDDED_CATALOG "embedded"

/* Text that is not set is empty. */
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
    uint64_t archive_keep;
    uint64_t snapshot_memory_bytes;
    uint64_t drain_bandwidth, copy_bandwidth; /* in bytes a second, or 0 */
    uint64_t failure_timeout_ms, repair_after_ms, stop_timeout_ms;
    uint64_t log_level;
};

struct setting {
    const char *name, *placeholder, *help;
    enum {
        SETTING_TEXT,
        SETTING_PATH,
        SETTING_COUNT,
        SETTING_SIZE,
        SETTING_TIME,
        SETTING_LEVEL,
    } kind;
    size_t offset, size;
    bool (*check)(const char *text, struct error *error); /* may be NULL */
};

enum {
    SETTINGS = 20
};

extern const struct setting settings[SETTINGS];

void config_set_defaults(struct config *config);
bool config_set(struct config *config, const struct setting *setting, const char *value,
                struct error *error);
bool config_read_file(struct config *config, const char *path, struct error *error);
/* Derives what was left out, and checks that the settings fit together. */
bool config_complete(struct config *config, struct error *error);
/* In the syntax of the file. */
void config_print(const struct config *config, FILE *out);

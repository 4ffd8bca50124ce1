/* Settings: defaults, then the file, then flags. Each flag is also a key of the file. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <stdio.h>

#include "proto/error.h"

struct config {
    char state_dir[PATH_MAX];
    char socket[PATH_MAX];
    char node[LIMIT_NAME_BYTES + 1];
    const char *catalog;
    uint64_t snapshot_memory_bytes;
    uint64_t stop_timeout_ms;
    int log_level;
};

struct setting {
    const char *name, *placeholder, *help;
    bool (*parse)(struct config *config, const char *value, struct error *error);
    void (*print)(const struct config *config, FILE *out);
    bool is_path;
};

enum {
    SETTING_COUNT = 7
};

extern const struct setting settings[SETTING_COUNT];

void config_set_defaults(struct config *config);
bool config_read_file(struct config *config, const char *path, struct error *error);
/* In the syntax of the file. */
void config_print(const struct config *config, FILE *out);

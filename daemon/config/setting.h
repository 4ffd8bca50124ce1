/* The table of settings, and their values as text. */
#pragma once

#include "common/error.h"
#include "daemon/config/config.h"

/* A value's first name is the one that is shown. A name that is NULL ends a table. */
struct choice {
    const char *name;
    uint64_t value;
};

struct setting {
    const char *name, *placeholder, *help;
    size_t offset, size;
    enum {
        SETTING_TEXT,
        SETTING_PATH,
        SETTING_ADDRESS,
        SETTING_COUNT,
        SETTING_SIZE,
        SETTING_MEMORY, /* a size, or a percentage of the machine's */
        SETTING_RATE,
        SETTING_SHARE,
        SETTING_TIME,
        SETTING_LONG_TIME,
        SETTING_CHOICE,
    } kind;
    bool reloads;          /* a running daemon can change it */
    const char *off;       /* how it is printed when it is off, if it can be */
    const char *unbounded; /* its word for no bound, if it can have none */
    uint64_t least, most;  /* unless it is off; 0 for no bound */
    const struct choice *choices;
    bool (*check)(const char *text, struct error *error); /* may be NULL */
};

extern const struct setting settings[SETTINGS];

/* In any letter case, and with _ for -. The error suggests the nearest key. */
const struct setting *setting_find(const char *key, struct error *error);

/* That share of the machine's memory, in whole MiB. */
uint64_t setting_memory_bytes(uint64_t percent);

/* Whether the value is a path that does not start at the root. */
bool setting_is_relative(const struct setting *setting, const char *value);
bool setting_is_text(const struct setting *setting);
bool setting_parse(const struct setting *setting, const char *value, struct config *config,
                   struct error *error);
/* What setting_parse() takes for the same value, or "" if none is set. The caller frees it. */
char *setting_format(const struct setting *setting, const struct config *config);

/* Returns whether the two had different values. `to` keeps its own unless the setting reloads. */
bool setting_reload(const struct setting *setting, struct config *to, const struct config *from);

/* Puts the settings together: defaults, then the file, then flags. */
#pragma once

#include "common/error.h"
#include "daemon/config/config.h"
#include "daemon/model/archive_options.h"

/* Sets the defaults, reads the file, applies the flags and completes the result. Blocks. */
bool config_load(struct config *config, const struct config_flags *flags, struct error *error);
void config_set_defaults(struct config *config);
/* Derives what was left out, and checks that the settings fit together. */
bool config_complete(struct config *config, struct error *error);
/* That the keys exist. A start does not ask: theirs may be a mount that a later try will find. */
bool config_check_files(const struct config *config, struct error *error);
/* Whether the file or a flag set this field of the config. */
bool config_was_given(const struct config *config, const void *field);
/* How many clients the hard limit on open files leaves room for. */
size_t config_connection_limit(void);

struct archive_options config_archive_options(const struct config *config);

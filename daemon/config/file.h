/* The file of settings. */
#pragma once

#include "common/error.h"
#include "daemon/config/config.h"

bool config_read_file(struct config *config, const char *path, struct error *error);
/* In the syntax of the file. */
void config_print(const struct config *config, FILE *out);

/* What systemd tells its service through the environment. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether systemd started this very process. */
bool systemd_started_us(void);

/*
 * Writes the first directory of a variable such as STATE_DIRECTORY, and then `rest`. Returns false
 * if it is not set, or is merely inherited from some other service that started this process.
 */
bool systemd_path(const char *variable, const char *rest, char *path, size_t size);

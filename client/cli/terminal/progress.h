/*
 * One line on standard error that says how far long work has come. It appears only on a terminal,
 * and only once the work has taken a moment. For one thread at a time.
 */
#pragma once

#include <stdint.h>

/* With a NULL activity, such as before the first call, the others do nothing. */
void progress_begin(const char *activity);
/* Begins the same activity again, after a pause that is not to count. */
void progress_restart(void);
/* A total of 0 is not known. */
void progress_set(uint64_t done, uint64_t total);
/* For bytes that this process copies. That shows at once. */
void progress_set_copied(uint64_t bytes, uint64_t total_bytes);
/* Keeps the line's clock going. */
void progress_tick(void);
/* Makes way for other output, until the next of those three. */
void progress_clear(void);

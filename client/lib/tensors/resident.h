/*
 * A snapshot's file in sealed memory, which the daemon has verified in place of that on the disk.
 * Safe from any thread. In a forked child the memory is not there.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "client/lib/base/wire.h"

struct resident;

/* `owner` is only compared. If `fd` cannot be mapped, it is as if released. NULL without memory. */
struct resident *resident_open(const void *owner, int fd, const pb_Resident *place);
/* Releases it, and frees it after its last use. Accepts NULL. */
void resident_close(struct resident *resident);

/* The file's bytes, until resident_end_use(). NULL once it is released. */
const uint8_t *resident_use(struct resident *resident, uint64_t *bytes);
void resident_end_use(struct resident *resident);
bool resident_is_inherited(const struct resident *resident);
/* Gives back the memory of those that have been unused for so long, or will once their uses end. */
void residents_release(const void *owner, int64_t idle_ms);

/* Whether that file has the same checksums. It reads all of it, and needs none of the memory. */
bool resident_matches_file(const struct resident *resident, const char *path);

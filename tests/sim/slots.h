/* Snapshot memory. A slot has room for one content at 0, and for another at SLOT_ALIGNMENT. */
#pragma once

#include "tests/sim/disk.h"
#include "tests/sim/host.h"

/* Maps, unmaps or unshares. */
void slots_perform(struct daemon *daemon, struct task *task);
uint8_t *slots_memory(int fd);
/* Reads the part that a fetch asks for, if the holder is sharing it. */
/* `files` is what the part has, unless it is a snapshot. */
void slots_share(struct daemon *daemon, const struct task *task, struct content files);
bool slots_read_shared(const struct daemon *holder, const struct task *fetch,
                       struct content *content);
/* Performs a TASK_CHECK_RESIDENT, given what the manifest describes. */
void slots_check_resident(struct task *task, struct content stored);

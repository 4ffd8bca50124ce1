/* Storing a copy of the part that a task names. */
#pragma once

#include "common/error.h"
#include "daemon/files/range.h"
#include "daemon/files/source.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* Checks and syncs a copy, and only then puts it in place of whatever was there. */
bool part_receive(const struct store *store, struct task *task, struct part_source *source,
                  struct error *error);

/* For a source's `fill`. It has O_DIRECT where it can. Gives -1 with errno set. */
int part_open_to_fill(int top, const Pb__Entry *entry);
/* Writes a block of such a file. Its buffer is aligned, and has room to be padded. */
bool part_fill_range(int top, const Pb__Entry *entry, const struct range *block,
                     struct error *error);

/* How much of the disk each stored part takes, so that a save can be refused before it starts. */
#pragma once

#include "common/error.h"
#include "daemon/model/disk_limits.h"
#include "daemon/model/layout.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

struct usage *usage_new(void);
/* Accepts NULL. */
void usage_free(struct usage *usage);

/* Whole blocks, and at least one, so that many tiny files count for what they take. */
uint64_t usage_of_file(uint64_t bytes);
uint64_t usage_of_manifest(const Pb__Manifest *manifest);

/* All these do nothing in an archive. */

/* Counts the task's part, unless its quota forbids that. */
bool usage_add_part(const struct store *store, const struct task *task, uint64_t bytes,
                    struct error *error);
/* Call these once the files are gone. */
void usage_drop_part(const struct store *store, const struct task *task);
void usage_drop_checkpoint(const struct store *store, const struct job *job,
                           struct checkpoint_ref ref);

/* Take this before a scan with parts, and give it to usage_reconcile() afterwards. */
uint64_t usage_serial(const struct store *store);
/* Counts what an earlier daemon stored, and drops what someone else has removed. */
void usage_reconcile(const struct store *store, const struct job *job, const struct scan *scan,
                     uint64_t serial);

void usage_list(const struct store *store, struct disk_use *use);

/* What the catalog says of a checkpoint's copies, against what the disks hold. */
#pragma once

#include "tests/sim/history.h"

void holdings_check_commit(const struct saved *saved);
/* `commit` is about to become its record. */
void holdings_check_change(const struct saved *saved, const Pb__CommitRecord *commit);
/* False of an generation that the archive has given up. */
bool holdings_is_current(const struct saved *saved, const struct disk *disk,
                         const struct directory *directory);
void holdings_check_removal(const struct saved *saved, const struct disk *disk);
/* That the disk has what the worker wrote. Returns the part, which a fault may have destroyed. */
const struct part *holdings_check_part(const struct saved *saved, const struct disk *disk,
                                       uint32_t number);

/* Of the part that has the fewest. Only intact ones count, on nodes that are there and active. */
uint32_t holdings_count_copies(const struct saved *saved, bool only_durable);
/* Whether each part has an intact copy where the catalog says, on a node that was never given up.
 */
bool holdings_are_whole(const struct saved *saved);

/* A part as this node gives it to others: from memory while it is shared, or else from the disk. */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/files/source.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/read.h"
#include "daemon/store/store.h"

/* Set the first two, and leave the rest zero. */
struct held_part {
    const struct store *store;
    const struct task *task; /* names the part */

    bool is_borrowed, has_reader;
    struct part_reader reader;
    /* What was last read from the disk. */
    const Pb__Entry *file;
    uint64_t offset;
    struct blob buffer;
};

/* Sets both of the source's manifests. Clear it afterwards. */
bool held_part_read_manifest(const struct held_part *part, struct part_source *source,
                             struct error *error);

/*
 * Gives bytes that lie within the file, unchecked, or NULL. They are valid until they are returned;
 * do not block meanwhile. To borrow the same again costs nothing.
 */
const uint8_t *held_part_borrow(struct held_part *part, const Pb__Entry *file, uint64_t offset,
                                size_t size, struct error *error);
/* Keeps errno. */
void held_part_return(struct held_part *part);
void held_part_close(struct held_part *part);

/* Snapshots that other nodes may fetch from memory, while they are being written here. */
#pragma once

#include "daemon/store/part.h"

struct images *images_new(void);
/* Accepts NULL. */
void images_free(struct images *images);

/* Sets `sums` to the checksums of the task's part, if it is shared. The caller frees them. */
void images_find_sums(struct images *images, const struct task *task, struct blob *sums);

struct image_reader {
    struct part_source source;
    struct images *images;
    const struct task *task;
};

/* Returns false if the task's part is not shared. Otherwise, clear its source afterwards. */
bool image_reader_open(struct image_reader *reader, struct images *images, const struct task *task);

/* Copies trees of files, takes their checksums, and shows its progress on a terminal. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/error.h"

/* It starts as zeroes. */
struct copier {
    uint64_t done_bytes;
    uint64_t total_bytes; /* the caller sets it, for the progress line */
    json_t *copied;       /* each file's size and checksum, by its name as in tree_measure() */
};

/* A directory's contents are added to `to`, which is made if need be. No file is replaced. */
bool copier_copy(struct copier *copier, const char *from, const char *to, const char *name,
                 struct error *error);
/* Frees `copied`. The counts stay. */
void copier_close(struct copier *copier);

/*
 * The file that makes a directory a store or an archive. It is text, so that a person can read it.
 */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"

#define IDENTITY_FILE "epochd.store"

enum {
    IDENTITY_BYTES = 4096
};

struct identity {
    uint64_t node; /* 0 in an archive */
    uint64_t catalog;
    bool is_newer; /* the parse has failed since the format is one that we do not know */
};

/* The caller frees it. */
char *identity_format(struct identity identity);
/* `place` is the directory that the file is in, for errors. */
bool identity_parse(struct blob contents, const char *place, struct identity *identity,
                    struct error *error);
/* For a place that lacks the file and is not empty. What is there would be taken for ours. */
bool identity_fail_missing(const char *place, struct error *error);

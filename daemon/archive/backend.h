/*
 * What each kind of archive must do. A new kind fills in this struct, and archive.c chooses it by
 * the scheme of its address. ownership.c is the same for all kinds.
 *
 * Every call blocks, on one of many threads. A task opens a handle, and does all its work on that.
 */
#pragma once

#include "common/error.h"
#include "daemon/base/memory.h"
#include "daemon/model/archive_options.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

struct archive {
    const struct archive_backend *backend; /* NULL if this node has no archive */
    const char *address;
    const struct store *store; /* this node's: where uploads come from and downloads go */
    void *state;               /* the backend's */
};

/* The start of a backend's own struct. */
struct archive_handle {
    const struct archive *archive;
};

struct archive_backend {
    /* These four may be NULL. */

    /* Once, before any task. It does not reach the archive. */
    bool (*start)(struct archive *archive, const struct archive_options *options,
                  struct error *error);
    void (*stop)(struct archive *archive);

    /* Fails if what is at the address only hides the real archive, like a bare mount point. */
    bool (*check_address)(const struct archive *archive, struct error *error);
    bool (*is_volatile)(struct archive_handle *handle);

    struct archive_handle *(*open)(const struct archive *archive, struct task *task,
                                   struct error *error);
    void (*close)(struct archive_handle *handle);

    /* Small files, by their paths from the top, with at most one directory. */

    /* Gives NULL for one that is missing. The caller frees it. */
    bool (*get)(struct archive_handle *handle, const char *path, size_t most_bytes,
                struct blob *contents, struct error *error);
    /* Atomic and durable. */
    bool (*put)(struct archive_handle *handle, const char *path, struct blob contents,
                struct error *error);
    /* Succeeds for one that is missing. */
    bool (*remove)(struct archive_handle *handle, const char *path, struct error *error);
    /* A directory that is missing is empty. "" is the top. */
    bool (*list)(struct archive_handle *handle, const char *directory, size_t most,
                 struct names *names, struct error *error);

    /* Any kind of task from TASK_ARCHIVE_UPLOAD on: see model/task.h. */
    bool (*perform)(struct archive_handle *handle, struct task *task, struct error *error);
};

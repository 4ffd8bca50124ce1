/*
 * File system calls by descriptor, which follow no link: users own parts of the store, and can
 * change them while we work. All return false or -1 with errno set.
 */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "common/scope.h"
#include "daemon/base/memory.h"

#define scoped_names SCOPED(names_clear) struct names

enum {
    FS_PRIVATE_DIR = 0700,
    FS_PASSAGE_DIR = 0711,
    FS_PUBLIC_DIR = 0755,
};

/* These accept -1 as `dir`, and then leave errno as it is, so that calls can be chained. */
int fs_open_dir(int dir, const char *name);
/* Read-only. Never blocks on a FIFO, so check what it has opened. */
int fs_open_file(int dir, const char *name);
/* As fs_open_file(), for a path of several components. */
int fs_open_beneath(int dir, const char *path);
/* Opens the directory, making it first if it is missing. Syncs nothing. */
int fs_ensure_dir(int dir, const char *name, mode_t mode);
/* Makes the directories on the way to `path`, and opens the last. `name` is what is left. */
int fs_make_parent(int dir, const char *path, const char **name);
/* Write-only. Fails if the name exists. */
int fs_create_file(int dir, const char *name, mode_t mode);

/* As fs_open_file(), for something of a worker's, which may have locked its own user out. */
int fs_open_forcibly(int dir, const char *name);
/* Lets the owner into a directory: moving or emptying it needs that. */
bool fs_unlock_dir(int fd);
/* Does nothing if that is the owner already, so that it needs no privilege then. */
bool fs_give_to(int fd, uid_t uid);

/* Stops once it has `most` names. */
bool fs_list(int dir, size_t most, struct names *names);
/* Gives EBADMSG for what is too large or is no regular file. */
bool fs_read_file(int dir, const char *name, size_t most_bytes, struct blob *contents);
bool fs_write_synced(int dir, const char *name, mode_t mode, struct blob contents);
/* Atomic and durable, by way of a file named `draft`. */
bool fs_replace(int dir, const char *name, const char *draft, mode_t mode, struct blob contents);
/* For a new file. Also asks for O_DIRECT, which spares the trainer a copy's CPU and cache. */
bool fs_make_room(int fd, uint64_t size);
/* As fsync(), but counts `progress` up on the way, so that slow can be told from stuck. */
bool fs_sync_stepwise(int fd, uint64_t size, atomic_uint_fast64_t *progress);
/* Like mkdir -p, and durable. For paths from the operator, so it does follow links. */
bool fs_make_path(const char *path, mode_t mode);
/* Like rm -rf, to any depth. Stops at a mount point. */
bool fs_remove_tree(int dir, const char *name);
bool fs_remove_tree_stepwise(int dir, const char *name, atomic_uint_fast64_t *progress);

/*
 * File system calls by descriptor, which follow no link: users own parts of the store, and can
 * change them while we work. All return false or -1 with errno set.
 */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/core/memory.h"
#include "proto/scope.h"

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
bool fs_write_synced(int dir, const char *name, mode_t mode, struct blob contents);
/* Like mkdir -p, and durable. For paths from the operator, so it does follow links. */
bool fs_make_path(const char *path, mode_t mode);
/* Like rm -rf, to any depth. Stops at a mount point. */
bool fs_remove_tree(int dir, const char *name);

/* Whole objects and listings, by their paths from the archive's prefix. */
#pragma once

#include "common/error.h"
#include "daemon/archive/s3/client.h"
#include "daemon/base/memory.h"
#include "daemon/model/task.h"

/* What one task works with. */
struct s3_session {
    struct s3_client *client;
    struct task *task;
};

struct s3_checksum {
    char base64[9];
};

struct s3_checksum s3_checksum_of(uint32_t crc32);

/* Gives NULL for one that is missing. Fails with Lost if it is too large. The caller frees it. */
bool s3_get(const struct s3_session *session, const char *path, size_t most_bytes,
            struct blob *contents, struct error *error);
bool s3_put(const struct s3_session *session, const char *path, struct blob contents,
            struct error *error);
/* Succeeds for one that is missing. */
bool s3_delete(const struct s3_session *session, const char *path, struct error *error);

/* Adds the names in a directory, of objects and of directories, until it has `most`. */
bool s3_list(const struct s3_session *session, const char *directory, size_t most,
             struct names *names, struct error *error);
/* The same with the paths of the objects at any depth. */
bool s3_list_tree(const struct s3_session *session, const char *directory, size_t most,
                  struct names *paths, struct error *error);

typedef bool s3_step(void *context, size_t index, struct error *error);
/* Takes the steps side by side, and begins none after one has failed. Steps must not nest. */
bool s3_for_each(const struct s3_session *session, size_t count, s3_step *step, void *context,
                 struct error *error);

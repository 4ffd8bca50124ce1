/*
 * Pre-shared keys. A key file is one line, in which SECRET is 64 hexadecimal digits:
 *
 *   epochd-key-1 cluster SECRET
 *   epochd-key-1 uid:1000 SECRET
 */
#pragma once

#include <stdint.h>

#include "common/error.h"

enum {
    KEY_SECRET_BYTES = 32
};

struct key {
    bool for_cluster;
    uint32_t uid; /* otherwise */
    uint8_t secret[KEY_SECRET_BYTES];
};

struct key_identity {
    char text[sizeof "uid:4294967295"];
};

bool key_generate(struct key *key, struct error *error);
struct key_identity key_identity(const struct key *key);
/* The key of that identity: the cluster's itself, or one derived from it. */
bool key_derive(const struct key *cluster, const char *identity, struct key *key);

/* Refuses a file that others can read. */
bool key_read(const char *path, struct key *key, struct error *error);
/* Refuses to overwrite. */
bool key_write(const char *path, const struct key *key, struct error *error);

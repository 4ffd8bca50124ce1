/*
 * Pre-shared keys. A key file has a line for each, in which SECRET is 64 hexadecimal digits:
 *
 *   epochd-key-1 cluster SECRET       the cluster's first key
 *   epochd-key-1 cluster.2 SECRET     its second, after a change
 *   epochd-key-1 uid:1000 SECRET      a user's, made from the first
 *   epochd-key-1 uid:1000.2.3 SECRET  made from the second, after two of that user's were revoked
 *   epochd-key-1 revoked uid:1000 2   in a cluster's file: that user's first two
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "proto/limits.h"

enum {
    KEY_SECRET_BYTES = 32
};

struct key {
    bool for_cluster;
    uint32_t uid;        /* otherwise */
    uint32_t generation; /* of the cluster's key, from 0 */
    uint32_t serial;     /* how many of the user's keys had been revoked before it */
    uint8_t secret[KEY_SECRET_BYTES];
};

/* What a key file holds. The first key is the one to call with, and the other is only accepted. */
struct keyring {
    struct key keys[2];
    size_t count;
    struct revocation {
        uint32_t uid, keys;
    } revoked[LIMIT_REVOKED_USERS];
    size_t revoked_count;
};

struct key_identity {
    char text[sizeof "uid:4294967295.4294967296.4294967296"];
};

bool key_generate(struct key *key, struct error *error);
struct key_identity key_identity(const struct key *key);
/* The key of that identity: the cluster's itself, or one derived from it. */
bool key_derive(const struct key *cluster, const char *identity, struct key *key);
/* The same for a caller, under either key. The error says why it is refused. */
bool keyring_find(const struct keyring *ring, const char *identity, struct key *key,
                  struct error *error);
/* How many of that user's keys are revoked. */
uint32_t keyring_count_revoked(const struct keyring *ring, uint32_t uid);

struct keyring_text {
    char text[64];
};

/* For an operator: "2", or "2, accepts 1, 3 revoked". */
struct keyring_text keyring_describe(const struct keyring *ring);

/* These two refuse a file that others can read. */
bool keyring_read(const char *path, struct keyring *ring, struct error *error);
bool key_read(const char *path, struct key *key, struct error *error);
/* Refuses to overwrite. */
bool key_write(const char *path, const struct key *key, struct error *error);
/* Replaces the file at once, and keeps its owner. */
bool keyring_rewrite(const char *path, const struct keyring *ring, struct error *error);

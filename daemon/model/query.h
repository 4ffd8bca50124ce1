/*
 * All that is asked of a catalog: ordered keys, opaque values and revisions. Like a task, a query
 * leaves the core as an action and comes back, answered, as an event. A swap's revision is higher
 * than that of every earlier one, on any key.
 */
#pragma once

#include "daemon/base/memory.h"

struct core;

enum query_kind {

    /* The rows that start with `key`, in order, all as of one moment. */
    QUERY_LIST,
    /* The row of `key`, if any, once its revision is not `revision`, or after `wait_ms` at most. */
    QUERY_WATCH,
    /*
     * If the revision of `key` is `revision`, makes all `edits` at once and durably, and returns
     * the new revision. Fails with Fenced if it is not. No two edits may touch the same key.
     */
    QUERY_SWAP,
};

enum {
    /* The revision of a key that does not exist. */
    REVISION_NONE = 0,
    /* Below etcd's limit for one transaction. */
    QUERY_MAX_EDITS = 100,
};

/* Holds the catalog's identity, in decimal. */
#define IDENTITY_KEY "cluster/id"

struct edit {
    enum {
        EDIT_PUT,
        EDIT_DELETE,
        EDIT_DELETE_PREFIX,
    } kind;
    char *key;
    struct blob value;
};

struct row {
    char *key;
    struct blob value;
    int64_t revision;
};

struct query {
    enum query_kind kind;
    /* Unless this is 0, a catalog with another identity does nothing but query_refuse(). */
    uint64_t catalog;
    char *key;
    int64_t revision;
    int64_t wait_ms;
    /*
     * Unless this is 0, the keys that share so many components are a group, and a listing has only
     * the first row of each, with no value.
     */
    uint32_t group_depth;
    struct edit *edits;
    size_t edit_count;

    struct row *rows; /* out */
    size_t row_count;
    struct error error;   /* out */
    bool in_doubt;        /* out: a swap failed, but its edits may have been made all the same */
    bool has_reconnected; /* out: so the catalog may have been put back from an old copy */

    /* For the catalog to call. */
    void (*answered)(void *context, struct query *query);
    void *context;

    /* The rest is the core's own. */
    void (*done)(struct core *core, struct query *query);
    void *owner;
};

/* These take over the keys and values that they are given. */
struct query *query_new(enum query_kind kind, uint64_t catalog, char *key);
void query_add_edit(struct query *query, struct edit edit);
void query_add_row(struct query *query, struct row row);

/* The value that IDENTITY_KEY has in that catalog. The caller frees it. */
char *query_identity(uint64_t catalog);
void query_refuse(struct query *query);

void query_clear_rows(struct query *query);
void query_free(struct query *query);

/* For a listing: whether the next row, which has this key, belongs in the answer. */
bool query_wants_row(const struct query *query, const char *key);
/* For one of groups that has rows: a key between its last group and the next. The caller frees it.
 */
char *query_key_after_group(const struct query *query);
/* The length of its first components, with the slash after each. */
size_t key_prefix_length(const char *key, uint32_t components);

/* Of the key that a QUERY_WATCH asked for. */
int64_t query_found_revision(const struct query *query);
bool edit_covers(const struct edit *edit, const char *key);
bool query_edits_key(const struct query *query, const char *key);

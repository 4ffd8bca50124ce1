/* Every limit that a client can meet. docs/limits.md repeats them for users. */
#pragma once

enum {
    /* Holds the largest legal message, a checkpoint with all its metrics, with room to spare. */
    LIMIT_FRAME_BYTES = 64 * 1024,

    /* Between daemons: holds all that a node has of a job with 100,000 checkpoints. */
    LIMIT_PEER_FRAME_BYTES = 32 * 1024 * 1024,
    /* The longest host name, in brackets, and a port. */
    LIMIT_ADDRESS_BYTES = 263,
    /* The setting, with all of etcd's endpoints. */
    LIMIT_CATALOG_BYTES = 1024,

    /* Long enough that a job can be named after a directory. */
    LIMIT_JOB_NAME_BYTES = 1024,
    /* Names of nodes, series and metrics. */
    LIMIT_NAME_BYTES = 128,
    /* Fingerprints and launch ids: a SHA-512 in hex, twice over. */
    LIMIT_TOKEN_BYTES = 256,
    /* Errors, warnings and reasons. Longer ones are cut, not refused. */
    LIMIT_TEXT_BYTES = 1000,
    /* Leaves most of PATH_MAX for what lies below. */
    LIMIT_STATE_DIR_BYTES = 1024,

    LIMIT_METRICS = 256,
    /* Their policies are part of the job's record, and of the reply to a join. */
    LIMIT_SERIES = 64,
    /* They all move to another series in the swap that deletes the backup. */
    LIMIT_PINNED_BACKUPS = 64,
    LIMIT_WORLD_SIZE = 128 * 1024,
    /* More can still be opened one by one. */
    LIMIT_NAMED_SHARDS = 4096,
    LIMIT_NODES_PER_ROW = 64,
    /* What an operator is shown of one job. The past is kept in the job's record. */
    LIMIT_RANK_ROWS = 64,
    LIMIT_PAST_COMMITS = 32,
    LIMIT_PAST_LAUNCHES = 8,
    LIMIT_PAST_FAILURES = 8,
    LIMIT_CAUSE_BYTES = 400,

    /* These bound the memory of a manifest and the descriptors of a walk. */
    LIMIT_PART_ENTRIES = 1000 * 1000,
    LIMIT_PART_DEPTH = 64,
    LIMIT_PART_PATH_BYTES = 2048,
    LIMIT_PART_ALL_PATHS_BYTES = 128 * 1024 * 1024,

    /* A worker that is this far ahead of the disk waits. */
    LIMIT_SAVES_IN_FLIGHT = 32,
    /* One being written, one waiting and one being filled. */
    LIMIT_SLOTS_PER_WORKER = 3,
    /* Checkpoints that one worker or reader keeps from pruning. Past it the oldest is let go. */
    LIMIT_HOLDS_PER_WORKER = 64,

    /* For epochctl ls --dir and import. TensorFlow's state file is about 100 bytes a checkpoint. */
    LIMIT_DIRECTORY_ENTRIES = 1000 * 1000,
    LIMIT_STATE_FILE_BYTES = 16 * 1024 * 1024,
    LIMIT_RECEIPT_BYTES = 512 * 1024 * 1024,
    /* An import joins once for each. */
    LIMIT_IMPORTED_SHARDS = 4096,

    LIMIT_TENSORS = 1000 * 1000,
    LIMIT_TENSOR_DIMENSIONS = 64,
    /* What the safetensors library accepts. */
    LIMIT_TENSOR_HEADER_BYTES = 100 * 1000 * 1000,

    /* Lowered at start if the daemon may not open that many files. */
    LIMIT_CONNECTIONS = 16 * 1024,
    /* Replies that a client has not read: many times the longest listing. */
    LIMIT_BACKLOG_BYTES = 64 * 1024 * 1024,
    LIMIT_HANDSHAKE_MS = 10 * 1000,
    /* TCP connections that have yet to show a key. Past it the oldest is dropped. */
    LIMIT_HANDSHAKES = 256,
    /* A year, which stands for "never" without overflowing any clock. */
    LIMIT_TIMEOUT_SECONDS = 365 * 24 * 60 * 60,
};

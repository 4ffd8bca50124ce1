/* Every limit that a client can meet. docs/limits.md repeats them for users. */
#pragma once

enum {
    /* Holds the largest legal message, a checkpoint with all its metrics, with room to spare. */
    LIMIT_FRAME_BYTES = 64 * 1024,

    /* Between daemons: holds the mark of a job with all its checkpoints. */
    LIMIT_PEER_FRAME_BYTES = 32 * 1024 * 1024,
    /* Not yet sent to one other daemon. The second holds a listing of a million checkpoints. */
    LIMIT_LINK_BACKLOG_BYTES = 8 * LIMIT_PEER_FRAME_BYTES,
    LIMIT_CATALOG_BACKLOG_BYTES = 512 * 1024 * 1024,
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
    /* With the layout's names, these two fit the 1,024 bytes of an S3 key. */
    LIMIT_S3_PREFIX_BYTES = 200,
    LIMIT_S3_PATH_BYTES = 600,

    /* That are not gone. Every node keeps the roster, and reads all of it when it changes. */
    LIMIT_NODES = 16 * 1024,
    /* In the cluster's key file. */
    LIMIT_REVOKED_USERS = 1000,
    /* For epochctl run. */
    LIMIT_RESTARTS = 1000 * 1000,
    /* Of one user on one node, which keeps each in memory and patrols it every minute. */
    LIMIT_JOBS = 10 * 1000,
    /* Of one job. Its index lists them all, and has to fit in a frame between daemons. */
    LIMIT_CHECKPOINTS = 100 * 1000,
    /* Beyond those, so that a series which keeps everything cannot stop the job's backups. */
    LIMIT_SPARE_BACKUPS = 1000,
    /* A node rewrites a job's whole index once one entry in this many has changed. */
    LIMIT_ENTRIES_PER_CHANGE = 64,

    LIMIT_METRICS = 256,
    /* Their policies are part of the job's record, and of the reply to a join. */
    LIMIT_SERIES = 64,
    /* Of an identity, which each backup's record holds. Longer texts are shortened by a hash. */
    LIMIT_TRAITS = 64,
    LIMIT_TRAIT_NAME_BYTES = 64,
    LIMIT_TRAIT_VALUE_BYTES = 128,
    /* One for each launcher that may restart a run, and two for torchrun. */
    LIMIT_RUN_TAGS = 4,
    /* With pinned final states. They all move to another series in one swap. */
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
    /* Of the launches before those. Past this many, the closest two are added up. */
    LIMIT_LAUNCH_COSTS = 32,
    LIMIT_SHORT_CAUSE_BYTES = 100,
    /* So many failures with no commit in between are a crash loop. */
    LIMIT_FAILURES_IN_A_ROW = 3,
    /* This long after the last, its launcher has given up, and so the alert may end. */
    LIMIT_CRASH_LOOP_MS = 3600 * 1000,

    /* These bound the memory of a manifest and the descriptors of a walk. */
    LIMIT_PART_ENTRIES = 1000 * 1000,
    LIMIT_PART_DEPTH = 64,
    LIMIT_PART_PATH_BYTES = 2048,
    LIMIT_PART_ALL_PATHS_BYTES = 128 * 1024 * 1024,
    /* A sparse file can claim any size, and its checksums are kept in memory. */
    LIMIT_PART_TEBIBYTES = 16,
    /* That a user with a quota is writing. They are counted again every few seconds. */
    LIMIT_UNSAVED_ENTRIES = 4 * LIMIT_PART_ENTRIES,

    /* A worker that is this far ahead of the disk waits. */
    LIMIT_SAVES_IN_FLIGHT = 32,
    /* One being written, one waiting or staged, and one being filled. */
    LIMIT_SLOTS_PER_WORKER = 3,
    /* On a node, that can stay for a restore. Each takes a descriptor. */
    LIMIT_RESIDENT_SLOTS = 192,
    /* Checkpoints that one worker or reader keeps from pruning. Past it the oldest is let go. */
    LIMIT_HOLDS_PER_WORKER = 64,

    /* For epochctl ls --dir and import. TensorFlow's state file is about 100 bytes a checkpoint. */
    LIMIT_DIRECTORY_ENTRIES = 1000 * 1000,
    LIMIT_STATE_FILE_BYTES = 16 * 1024 * 1024,
    LIMIT_EXPORT_MANIFEST_BYTES = 512 * 1024 * 1024,
    /* What is read of another tool's file to check it. A larger one is taken as it is. */
    LIMIT_INSPECTED_BYTES = 256 * 1024 * 1024,
    LIMIT_PICKLE_OPERATIONS = 16 * 1000 * 1000,
    /* How far below a directory its checkpoints are looked for. */
    LIMIT_SCAN_DEPTH = 4,
    /* An import joins once for each. */
    LIMIT_IMPORTED_SHARDS = 4096,

    LIMIT_TENSORS = 1000 * 1000,
    LIMIT_TENSOR_DIMENSIONS = 64,
    /* What the safetensors library accepts. */
    LIMIT_TENSOR_HEADER_BYTES = 100 * 1000 * 1000,

    /* Lowered at start if the daemon may not open that many files. */
    LIMIT_CONNECTIONS = 16 * 1024,
    /* New connections of one user in a second. A few thousand ranks may all come at once. */
    LIMIT_CONNECT_RATE = 1000,
    LIMIT_CONNECT_BURST = 3000,
    /* For its turn. Well within the time to say hello. */
    LIMIT_CONNECT_WAIT_MS = 3000,
    /* What each connection is sure of in a second: twice the quickest heartbeat. */
    LIMIT_OWN_REQUEST_RATE = 20,
    /* What a user's connections share beyond that, which leaves most of the loop to others. */
    LIMIT_USER_REQUEST_RATE = 10 * 1000,
    /* Of one user, at the catalog at once: all that another's commit can wait behind. */
    LIMIT_LISTINGS = 8,
    /* Replies that one user's clients have not read: holds a listing of a job that is full. */
    LIMIT_BACKLOG_BYTES = 64 * 1024 * 1024,
    LIMIT_HANDSHAKE_MS = 10 * 1000,
    /* TCP connections that have yet to show a key. Past it the oldest is dropped. */
    LIMIT_HANDSHAKES = 256,
    /* A year, which stands for "never" without overflowing any clock. */
    LIMIT_TIMEOUT_SECONDS = 365 * 24 * 60 * 60,
};

/* How far back `epochctl report` goes. */
#define LIMIT_REPORT_MS (30 * 86400000LL)
#define LIMIT_PART_BYTES ((unsigned long long)LIMIT_PART_TEBIBYTES << 40)

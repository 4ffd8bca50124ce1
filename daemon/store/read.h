/* Reading and verifying the stored part that a task names. */
#pragma once

#include "common/error.h"
#include "common/scope.h"
#include "daemon/files/source.h"
#include "daemon/model/message.h"
#include "daemon/model/task.h"
#include "daemon/store/store.h"

/* A part in a store, as a source. It does not check the checksums. */
struct part_reader {
    struct part_source source;
    const struct store *store;
    uint32_t part;
    bool is_absence_loss;
    int directory, fd;
};

#define scoped_reader SCOPED(part_reader_close) struct part_reader

/* Close it even on failure. */
bool part_reader_open(struct part_reader *reader, const struct store *store,
                      const struct task *task, struct error *error);
/* The same without the manifest, which a part that is being written does not have yet. */
bool part_reader_open_files(struct part_reader *reader, const struct store *store,
                            const struct task *task, struct error *error);
/* Checks that it is there, with the right kind and size. read() does this by itself. */
bool part_reader_open_entry(struct part_reader *reader, const Pb__Entry *entry,
                            struct error *error);
void part_reader_close(struct part_reader *reader);

bool store_verify_part(const struct store *store, struct task *task, struct error *error);
bool store_scrub_part(const struct store *store, struct task *task, struct error *error);

/*
 * A part is fetched with any manifest, whose checksum is right. Nothing is made outside the part,
 * a copy that is refused leaves no file, and one that is stored verifies and can be sent on.
 */
#include <ftw.h>
#include <string.h>

#include "daemon/files/blocks.h"
#include "daemon/files/manifest.h"
#include "daemon/io/fs.h"
#include "daemon/io/log.h"
#include "daemon/net/transfer.h"
#include "daemon/net/transfer_frames.h"
#include "daemon/store/open.h"
#include "daemon/store/perform.h"
#include "daemon/store/read.h"
#include "daemon/store/receive.h"
#include "proto/protocol.h"
#include "tests/fuzz/playback.h"
#include "tests/fuzz/structured.h"

#define IDENTITY "format 1\nnode 1\ncatalog 0\n"

enum {
    /* No more of a file is sent. */
    LARGEST_BYTES = BLOCK_BYTES + 2,
    TIMEOUT_MS = 60 * 1000,
    OPEN_DIRECTORIES = 16,
};

const ProtobufCMessageDescriptor *const fuzz_input_type = &pb__shipment__descriptor;

static uint8_t zeros[BLOCK_BYTES];
static size_t files_seen;

static void fill_in_checksums(Pb__Entry *entry)
{
    if (entry->checksum.len || entry->bytes == 0 || entry->bytes > LARGEST_BYTES)
        return;
    checksum sums[2];
    size_t count = 0;
    for (uint64_t at = 0; at < entry->bytes; at += BLOCK_BYTES)
        sums[count++] =
            checksum_of(zeros, entry->bytes - at < BLOCK_BYTES ? entry->bytes - at : BLOCK_BYTES);
    entry->checksum.len = count * sizeof(checksum);
    entry->checksum.data = memory_copy(sums, entry->checksum.len);
}

static struct blob ship(const Pb__Shipment *shipment)
{
    const Pb__Manifest *manifest = shipment->manifest;
    for (size_t i = 0; i < manifest->n_entries; i++)
        fill_in_checksums(manifest->entries[i]);
    struct blob stream = {0};
    scoped_blob sealed = message_seal(manifest);
    uint64_t bytes = manifest_bytes(manifest);
    frames_add_message(&stream, &(Pb__PartHead)MESSAGE(
                                    part_head, .sealed_manifest = {sealed.size, sealed.data},
                                    .contents = {bytes <= SMALL_PART_BYTES ? bytes : 0, zeros}));
    if (shipment->failure) {
        size_t start = stream.size;
        frames_add_message(&stream, shipment->failure);
        frame_put_length(stream.data + start, frame_length(stream.data + start) | FAILURE_BIT);
    }
    for (size_t i = 0; i < manifest->n_entries; i++) {
        const Pb__Entry *entry = manifest->entries[i];
        for (uint64_t at = 0;
             entry->bytes <= LARGEST_BYTES && at < entry->bytes && stream.size < 2 * LARGEST_BYTES;
             at += PART_CHUNK_BYTES)
            frames_add(&stream, (struct blob){zeros, part_chunk_at(entry, at)});
    }
    if (shipment->has_garbled)
        stream.data[shipment->garbled % stream.size] ^= (uint8_t)(1U << shipment->garbled % 7);
    if (shipment->has_cut)
        stream.size = shipment->cut % stream.size;
    return stream;
}

/* Below the checkpoint's directory there is only the part, and its manifest. */
static int check_place(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    enum {
        CHECKPOINT_LEVEL = 6 /* ./store/users/UID/jobs/KEY/ID-ATTEMPT */
    };
    const char *name = path + place->base;
    bool is_stores_own = place->level == 2 && strncmp(name, "epochd.", strlen("epochd.")) == 0;
    files_seen += kind == FTW_F && !is_stores_own;
    expect(kind == FTW_D || is_stores_own || place->level > CHECKPOINT_LEVEL);
    expect(place->level != CHECKPOINT_LEVEL + 1 || strcmp(name, "chief") == 0 ||
           strcmp(name, "chief.manifest") == 0);
    expect(!(status->st_mode & (S_ISUID | S_ISGID)));
    return 0;
}

static void use_part(const struct store *store, const struct task *fetched)
{
    struct task task = {TASK_VERIFY_PART, fetched->job, .part.commit = fetched->part.commit};
    store_perform(store, &task);
    fuzz_trace("verified: %s", task.error.text);
    expect(!task.error.code);

    struct task inventory = {TASK_INVENTORY};
    store_perform(store, &inventory);
    expect(!inventory.error.code);
    messages_free(inventory.inventory.items, inventory.inventory.count);
}

static void serve(struct transfers *transfers, const Pb__Fetch *fetch)
{
    scoped_blob request = {0};
    frames_add_message(&request, fetch);
    playback = (struct playback){request};
    int fd;
    struct tls *tls = playback_accept(&fd);
    transfers_serve(transfers, fd, tls);
    uv_run(uv_default_loop(), UV_RUN_ONCE);
}

void fuzz_run_message(void *input)
{
    Pb__Shipment *shipment = input;
    shipment->manifest->uid += geteuid();
    shipment->fetch->uid += geteuid();
    log_set_level(LOG_ERR);
    fuzz_enter_scratch();
    expect(mkdir("store", FS_PRIVATE_DIR) == 0);
    fuzz_write_file("store/epochd.store", IDENTITY, strlen(IDENTITY));
    SCOPED(store_close) struct store store;
    expect(store_open(&store, "store", &(struct error){0}));
    struct transfers *transfers =
        transfers_new(uv_default_loop(), &store, &(struct key){0}, TIMEOUT_MS);

    scoped_blob stream = ship(shipment);
    playback = (struct playback){stream};
    struct task task = {TASK_FETCH_PART, .part.commit = shipment->fetch->commit};
    job_init(&task.job, geteuid(), "job");
    transfers_fetch(transfers, &task);

    files_seen = 0;
    expect(nftw(".", check_place, OPEN_DIRECTORIES, FTW_PHYS) == 0);
    if (task.error.code) {
        expect_error(&task.error);
        expect(files_seen == 0);
    } else {
        use_part(&store, &task);
        serve(transfers, shipment->fetch);
    }
    transfers_free(transfers);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

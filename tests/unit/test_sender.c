/* A sender with one shared snapshot, and callers that the test's own thread plays. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/scope.h"
#include "daemon/files/manifest.h"
#include "daemon/net/sender.h"
#include "daemon/net/transfer_frames.h"
#include "daemon/store/shared_parts.h"
#include "proto/protocol.h"
#include "tests/unit/unit.h"

enum {
    /* More than it has threads. */
    STUCK_CALLERS = 70,
    /* More than it keeps. */
    IDLE_CALLERS = 130,
    NEVER_MS = 60 * 60 * 1000,
    SOON_MS = 120,
};

struct caller {
    int fd;
    struct tls *tls;
};

static uint8_t snapshot[BLOCK_BYTES] = {42};
static Pb__Position position = PB__POSITION__INIT;
static Pb__Checkpoint checkpoint =
    MESSAGE(checkpoint, .series = "", .position = &position, .fingerprint = "");
static Pb__CommitRecord commit = MESSAGE(commit_record, .checkpoint = &checkpoint, .reason = "");
static Pb__Entry file = MESSAGE(entry, .path = {1, (uint8_t *)"f"}, .bytes = sizeof snapshot);
static struct store store = {.fd = -1};
static struct job job;
static struct sender *sender;

static void start(int64_t wait_ms)
{
    job_init(&job, 0, "job");
    struct task task = {.job = job, .part = {.commit = &commit, .snapshot = snapshot}};
    Pb__Manifest manifest = manifest_of(&task);
    manifest.entries = &(Pb__Entry *){&file};
    manifest.n_entries = 1;
    store.shared_parts = shared_parts_new();
    shared_parts_add(store.shared_parts, &task, message_copy(&manifest));
    sender = sender_new(uv_default_loop(), &store, wait_ms);
}

static void end_save(void)
{
    store_unshare_parts(&store, &(struct task){.job = job}, &(struct error){0});
}

static void stop(struct caller *callers, size_t count)
{
    sender_free(sender);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    ck_assert(uv_loop_close(uv_default_loop()) == 0);
    end_save();
    shared_parts_free(store.shared_parts);
    for (size_t i = 0; i < count; i++) {
        tls_free(callers[i].tls);
        close(callers[i].fd);
    }
}

static struct caller call(void)
{
    struct error error;
    struct key key;
    int fds[2];
    assert_succeeds(key_generate(&key, &error));
    ck_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    struct caller caller = {fds[0], tls_new_caller(fds[0], &key, TLS_TRANSFER)};
    struct tls *answerer = tls_new_answerer(fds[1], &key);
    for (int called = 1, answered = 1; called || answered;) {
        called = tls_handshake(caller.tls, &error);
        answered = tls_handshake(answerer, &error);
        assert_succeeds(called >= 0 && answered >= 0);
    }
    tls_prepare_for_bulk(caller.tls);
    sender_add(sender, fds[1], answerer);
    return caller;
}

static void ask(struct caller caller, uint64_t offset, uint32_t bytes, size_t guesses)
{
    Pb__FileRange range = MESSAGE(file_range, .file = &file, .offset = offset, .bytes = bytes,
                                  .n_guess = guesses, .guess = &(uint64_t){0});
    Pb__Fetch fetch = MESSAGE(fetch, .job = "job", .commit = &commit, .n_ranges = 1,
                              .ranges = &(Pb__FileRange *){&range});
    uint8_t frame[256];
    size_t size = pb__fetch__pack(&fetch, frame + FRAME_HEADER_BYTES);
    frame_put_length(frame, (uint32_t)size);
    ck_assert(tls_send(caller.tls, frame, FRAME_HEADER_BYTES + size) > 0);
}

static bool has_event(struct caller caller, short events)
{
    uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    return poll(&(struct pollfd){.fd = caller.fd, .events = events}, 1, 1) > 0;
}

static void await(struct caller caller, short events)
{
    while (!has_event(caller, events))
        continue;
}

/* Returns how many came before the connection ended. */
static size_t receive(struct caller caller, uint8_t *bytes, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count = tls_receive(caller.tls, bytes + done, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (errno == EAGAIN)
            await(caller, POLLIN);
        else
            break;
    }
    return done;
}

static uint32_t receive_length(struct caller caller)
{
    uint8_t header[FRAME_HEADER_BYTES];
    ck_assert_uint_eq(receive(caller, header, sizeof header), sizeof header);
    return frame_length(header);
}

static void assert_is_served(struct caller caller)
{
    uint8_t byte = 0;
    ask(caller, 0, 1, 0);
    ck_assert_uint_eq(receive_length(caller), 1);
    receive(caller, &byte, 1);
    ck_assert_uint_eq(byte, snapshot[0]);
}

TEST(callers_that_do_not_read_hold_neither_the_threads_nor_the_slot)
{
    start(NEVER_MS);
    struct caller callers[STUCK_CALLERS + 1];
    for (size_t i = 0; i < STUCK_CALLERS; i++) {
        callers[i] = call();
        ask(callers[i], 0, sizeof snapshot, 0);
        await(callers[i], POLLIN);
    }
    callers[STUCK_CALLERS] = call();
    assert_is_served(callers[STUCK_CALLERS]);
    end_save();
    stop(callers, COUNT_OF(callers));
}

TEST(the_caller_that_has_been_idle_for_longest_makes_room)
{
    start(NEVER_MS);
    struct caller callers[IDLE_CALLERS];
    for (size_t i = 0; i < IDLE_CALLERS; i++) {
        callers[i] = call();
        assert_is_served(callers[i]);
    }
    for (size_t i = 0; !has_event(callers[i], POLLHUP);)
        i = (i + 1) % (IDLE_CALLERS / 2);
    assert_is_served(callers[IDLE_CALLERS - 1]);
    stop(callers, COUNT_OF(callers));
}

TEST(idle_and_stuck_callers_are_dropped_in_the_end)
{
    start(SOON_MS);
    struct caller callers[2];
    callers[0] = call();
    callers[1] = call();
    ask(callers[1], 0, sizeof snapshot, 0);
    await(callers[0], POLLHUP);
    await(callers[1], POLLHUP);
    ck_assert_uint_lt(receive(callers[1], snapshot, sizeof snapshot), sizeof snapshot);
    stop(callers, COUNT_OF(callers));
}

static const struct {
    uint64_t offset;
    uint32_t bytes;
    size_t guesses;
} bad_ranges[] = {
    {0, 0, 0}, {BLOCK_BYTES, 1, 0}, {1, BLOCK_BYTES, 0}, {UINT64_MAX, 2, 0}, {0, BLOCK_BYTES, 1},
};

TEST_EACH(a_range_that_cannot_be_is_refused, COUNT_OF(bad_ranges))
{
    start(NEVER_MS);
    struct caller caller = call();
    ask(caller, bad_ranges[_i].offset, bad_ranges[_i].bytes, bad_ranges[_i].guesses);
    ck_assert(receive_length(caller) & FAILURE_BIT);
    stop(&caller, 1);
}

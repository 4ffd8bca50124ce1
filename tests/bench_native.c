/*
 * What Python cannot time.
 *
 *   bench_native should_save SOCKET   nanoseconds for a call
 *   bench_native cipher STREAMS       wall and CPU milliseconds for 1 GiB over loopback TCP, with
 *                                     libcrypto's AES-128-GCM at both ends and no code of epochd
 *   bench_native launch JOB RANKS SOCKET...   wall and CPU milliseconds to join, and to commit
 */
#include <netinet/in.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "epochd.h"

enum {
    CALLS = 1000 * 1000,
    TOTAL_BYTES = 1 << 30,
    BUFFER_BYTES = 256 * 1024,
    TAG_BYTES = 16,
    MOST_STREAMS = 8,
};

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "%s failed\n", what);
        exit(EXIT_FAILURE);
    }
}

static void time_should_save(const char *address)
{
    epochd_join_options options = EPOCHD_JOIN_OPTIONS_INIT;
    options.address = address;
    epochd_policy policy = EPOCHD_POLICY_INIT;
    policy.every_steps = 1000;
    policy.every_seconds = 3600;
    epochd_job *job;
    require(!epochd_join("should_save", &options, &job) && !epochd_series(job, NULL, &policy),
            "joining");
    int64_t start_ns = clock_steady_ns();
    for (int answer, step = 0; step < CALLS; step++)
        require(!epochd_should_save(job, NULL, 0, step, 0, &answer), "should_save");
    printf("%f\n", (double)(clock_steady_ns() - start_ns) / CALLS);
    epochd_close(job);
}

struct launch {
    const char *name;
    char **sockets;
    int ranks, nodes;
    atomic_int next_rank;
    pthread_barrier_t barrier;
};

static void commit_tiny_state(epochd_job *job)
{
    epochd_tensor tensor = {"w", EPOCHD_F64, 0, NULL, &(double){1}};
    require(!epochd_snapshot(job, 0, &tensor, 1, &tensor, 1, NULL) && !epochd_wait(job), "saving");
}

/* Each timed step lies between two barriers. */
static void *run_rank(void *argument)
{
    struct launch *launch = argument;
    epochd_join_options options = EPOCHD_JOIN_OPTIONS_INIT;
    options.rank = launch->next_rank++;
    options.world_size = launch->ranks;
    options.address = launch->sockets[options.rank * launch->nodes / launch->ranks];
    epochd_job *job;
    pthread_barrier_wait(&launch->barrier);
    require(!epochd_join(launch->name, &options, &job), "joining");
    pthread_barrier_wait(&launch->barrier);
    commit_tiny_state(job);
    pthread_barrier_wait(&launch->barrier);
    commit_tiny_state(job);
    pthread_barrier_wait(&launch->barrier);
    epochd_close(job);
    return NULL;
}

static void time_step(pthread_barrier_t *barrier)
{
    pthread_barrier_wait(barrier);
    int64_t start_ms = clock_steady_ms();
    int64_t cpu_ms = clock_read_ms(CLOCK_PROCESS_CPUTIME_ID);
    pthread_barrier_wait(barrier);
    printf("%jd %jd\n", (intmax_t)(clock_steady_ms() - start_ms),
           (intmax_t)(clock_read_ms(CLOCK_PROCESS_CPUTIME_ID) - cpu_ms));
}

/* In Python, a thousand threads would spend most of the time contending for its lock. */
static void time_launch(struct launch *launch)
{
    pthread_barrier_init(&launch->barrier, NULL, (unsigned)launch->ranks + 1);
    pthread_t *threads = calloc((size_t)launch->ranks, sizeof *threads);
    for (int i = 0; i < launch->ranks; i++)
        require(threads && pthread_create(&threads[i], NULL, run_rank, launch) == 0,
                "starting a thread");
    time_step(&launch->barrier);
    time_step(&launch->barrier);
    for (int i = 0; i < launch->ranks; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

/* One end of a connection. The sending end has the bytes, and the other keeps none. */
struct side {
    pthread_t thread;
    int fd;
    const uint8_t *source;
    size_t bytes;
};

static void seal_and_send(int fd, EVP_CIPHER_CTX *cipher, const uint8_t *plain, uint8_t *buffer)
{
    int size;
    require(
        EVP_CipherUpdate(cipher, buffer, &size, plain, BUFFER_BYTES) &&
            EVP_CipherFinal_ex(cipher, buffer + BUFFER_BYTES, &size) &&
            EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, buffer + BUFFER_BYTES) &&
            send(fd, buffer, BUFFER_BYTES + TAG_BYTES, 0) == BUFFER_BYTES + TAG_BYTES,
        "sending");
}

static void receive_and_open(int fd, EVP_CIPHER_CTX *cipher, uint8_t *buffer)
{
    int size;
    require(
        recv(fd, buffer, BUFFER_BYTES + TAG_BYTES, MSG_WAITALL) == BUFFER_BYTES + TAG_BYTES &&
            EVP_CipherUpdate(cipher, buffer, &size, buffer, BUFFER_BYTES) &&
            EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, buffer + BUFFER_BYTES) &&
            EVP_CipherFinal_ex(cipher, buffer, &size),
        "receiving");
}

static void *move_bytes(void *argument)
{
    const struct side *side = argument;
    static const uint8_t key[16];
    static _Thread_local uint8_t buffer[BUFFER_BYTES + TAG_BYTES];
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    require(cipher && EVP_CipherInit_ex(cipher, EVP_aes_128_gcm(), NULL, key, NULL, !!side->source),
            "setting up the cipher");
    for (size_t done = 0; done < side->bytes; done += BUFFER_BYTES) {
        uint64_t nonce[2] = {done};
        require(EVP_CipherInit_ex(cipher, NULL, NULL, NULL, (uint8_t *)nonce, -1), "a nonce");
        if (side->source)
            seal_and_send(side->fd, cipher, side->source + done, buffer);
        else
            receive_and_open(side->fd, cipher, buffer);
    }
    EVP_CIPHER_CTX_free(cipher);
    return NULL;
}

static void connect_sides(struct side *sender, struct side *receiver)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&place;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    receiver->fd = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, address, sizeof place) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, address, &(socklen_t){sizeof place}) == 0 &&
                connect(receiver->fd, address, sizeof place) == 0,
            "connecting");
    sender->fd = accept(listener, NULL, NULL);
}

/* Says when it is ready, and then waits for a line, so that other work can start with it. */
static void time_cipher(size_t streams)
{
    require(streams > 0 && streams <= MOST_STREAMS, "counting the streams");
    uint8_t *source =
        mmap(NULL, TOTAL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(source != MAP_FAILED, "getting memory");
    madvise(source, TOTAL_BYTES, MADV_HUGEPAGE);
    memset(source, 1, TOTAL_BYTES);
    size_t share = TOTAL_BYTES / BUFFER_BYTES / streams * BUFFER_BYTES;
    struct side sides[2 * MOST_STREAMS];
    for (size_t i = 0; i < streams; i++) {
        sides[2 * i] = (struct side){.source = source + i * share, .bytes = share};
        sides[2 * i + 1] = (struct side){.bytes = share};
        connect_sides(&sides[2 * i], &sides[2 * i + 1]);
    }
    require(puts("ready") >= 0 && fflush(stdout) == 0 && getchar() != EOF, "waiting to start");

    int64_t start_ms = clock_steady_ms();
    int64_t cpu_ms = clock_read_ms(CLOCK_PROCESS_CPUTIME_ID);
    for (size_t i = 0; i < 2 * streams; i++)
        require(pthread_create(&sides[i].thread, NULL, move_bytes, &sides[i]) == 0,
                "starting a thread");
    for (size_t i = 0; i < 2 * streams; i++)
        pthread_join(sides[i].thread, NULL);
    printf("%jd %jd\n", (intmax_t)(clock_steady_ms() - start_ms),
           (intmax_t)(clock_read_ms(CLOCK_PROCESS_CPUTIME_ID) - cpu_ms));
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "should_save") == 0)
        time_should_save(argv[2]);
    else if (argc > 4 && strcmp(argv[1], "launch") == 0)
        time_launch(&(struct launch){argv[2], argv + 4, (int)strtol(argv[3], NULL, 10), argc - 4});
    else if (argc == 3 && strcmp(argv[1], "cipher") == 0)
        time_cipher(strtoul(argv[2], NULL, 10));
    else
        require(false, "reading the arguments");
    return EXIT_SUCCESS;
}

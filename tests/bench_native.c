/*
 * What Python cannot time.
 *
 *   bench_native should_save SOCKET   nanoseconds for a call
 *   bench_native tls                  wall and CPU milliseconds for 1 GiB over loopback
 *   bench_native launch JOB RANKS SOCKET...   wall and CPU milliseconds to join, and to commit
 */
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/tls.h"
#include "epochd.h"

enum {
    CALLS = 1000 * 1000,
    TOTAL_BYTES = 1 << 30,
    BUFFER_BYTES = 256 * 1024,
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

struct side {
    int fd;
    struct tls *tls;
    bool sends;
};

static void *move_bytes(void *argument)
{
    const struct side *side = argument;
    struct error error;
    for (int events; (events = tls_handshake(side->tls, &error)) != 0;)
        require(events > 0 && poll(&(struct pollfd){side->fd, (short)events}, 1, -1) > 0,
                "the handshake");
    tls_prepare_for_bulk(side->tls, side->sends);
    static _Thread_local char buffer[BUFFER_BYTES];
    for (size_t done = 0; done < TOTAL_BYTES;) {
        size_t size = sizeof buffer - done % sizeof buffer;
        ssize_t count =
            side->sends ? tls_send(side->tls, buffer, size) : tls_receive(side->tls, buffer, size);
        require(count > 0 || errno == EAGAIN, "the transfer");
        if (count > 0)
            done += (size_t)count;
        else
            poll(&(struct pollfd){side->fd, side->sends ? POLLOUT : POLLIN}, 1, -1);
    }
    shutdown(side->fd, SHUT_WR);
    return NULL;
}

static void time_tls(void)
{
    struct key key;
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&place;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    struct side receiver = {socket(AF_INET, SOCK_STREAM, 0)};
    require(key_generate(&key, &(struct error){0}) && bind(listener, address, sizeof place) == 0 &&
                listen(listener, 1) == 0 &&
                getsockname(listener, address, &(socklen_t){sizeof place}) == 0 &&
                connect(receiver.fd, address, sizeof place) == 0,
            "connecting");
    struct side sender = {accept(listener, NULL, NULL), .sends = true};
    sender.tls = tls_new_answerer(sender.fd, &key);
    receiver.tls = tls_new_caller(receiver.fd, &key, TLS_TRANSFER);

    int64_t start_ms = clock_steady_ms();
    pthread_t thread;
    require(pthread_create(&thread, NULL, move_bytes, &sender) == 0, "starting a thread");
    move_bytes(&receiver);
    pthread_join(thread, NULL);
    printf("%jd %jd\n", (intmax_t)(clock_steady_ms() - start_ms),
           (intmax_t)clock_read_ms(CLOCK_PROCESS_CPUTIME_ID));
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "should_save") == 0)
        time_should_save(argv[2]);
    else if (argc > 4 && strcmp(argv[1], "launch") == 0)
        time_launch(&(struct launch){argv[2], argv + 4, (int)strtol(argv[3], NULL, 10), argc - 4});
    else
        time_tls();
    return EXIT_SUCCESS;
}

#include "client/lib/job/run_record.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "client/lib/connection/channel.h"
#include "common/text.h"

enum {
    /* Without the report, the next launch only goes through the finished run once more. */
    REPORT_TIMEOUT_MS = 10 * 1000
};

/* The indexes in an epochd_run_state. */
enum {
    STATE_HAS_JOINED,
    STATE_STAGE,
    STATE_LAST_EPOCH,
    STATE_LAST_STEP,
    STATE_LAUNCH,
};

/* One for each rank, since threads may be ranks. They last as long as the process. */
struct run_record {
    struct run_record *next;
    char *name, *address; /* the address is empty for the default */
    uint32_t rank, world_size;
    bool has_joined;
    struct stage stage;
    uint64_t finished_launch;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct run_record *records;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* A child goes on counting stages, but its exit is not its parent's. */
static void reset_in_child(void)
{
    for (struct run_record *record = records; record; record = record->next)
        record->finished_launch = 0;
    unlock();
}

static void ignore_notice(void *owner, const pb_Reply *notice)
{
    (void)owner;
    (void)notice;
}

static void report_exit(const struct run_record *record)
{
    struct error ignored;
    struct channel *channel =
        channel_open(&(struct channel_options){.address = *record->address ? record->address : NULL,
                                               .timeout_ms = REPORT_TIMEOUT_MS,
                                               .on_message = ignore_notice},
                     &ignored);
    if (!channel)
        return;
    pb_Exit *exit = &channel_request(channel, pb_Request_exit_tag)->exit;
    *exit = (pb_Exit){
        .launch = record->finished_launch, .rank = record->rank, .world_size = record->world_size};
    SET_TEXT(exit->job, record->name);
    channel_call(channel, pb_Reply_done_tag, &ignored);
    channel_close(channel);
}

void run_record_report_exit(int status)
{
    if ((status & 0xff) != 0)
        return;
    lock();
    for (struct run_record *record = records; record; record = record->next) {
        if (record->finished_launch)
            report_exit(record);
        record->finished_launch = 0;
    }
    unlock();
}

static void on_process_exit(int status, void *unused)
{
    (void)unused;
    run_record_report_exit(status);
}

/* Not before OpenSSL is in use: its own function would then run first, and end TLS. */
static void watch_exit(void)
{
    static bool is_watching;
    if (!is_watching)
        is_watching = on_exit(on_process_exit, NULL) == 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock, unlock, reset_in_child);
}

static const char *choose_address(const char *address)
{
    if (!address)
        address = getenv("EPOCHD_ADDRESS");
    return address ? address : "";
}

static bool is_of(const struct run_record *record, const char *name, const char *address)
{
    return strcmp(record->name, name) == 0 && strcmp(record->address, address) == 0;
}

static struct run_record *open_record(const char *name, const char *address, uint32_t rank)
{
    for (struct run_record *record = records; record; record = record->next)
        if (record->rank == rank && is_of(record, name, address))
            return record;
    struct run_record made = {
        .next = records, .name = strdup(name), .address = strdup(address), .rank = rank};
    struct run_record *record = made.name && made.address ? malloc(sizeof *record) : NULL;
    if (!record) {
        free(made.name);
        free(made.address);
        return NULL;
    }
    *record = made;
    return records = record;
}

struct run_record *run_record_open(pb_Join *join, const char *address, epochd_position *last_end,
                                   struct error *error)
{
    lock();
    struct run_record *record = open_record(join->job, choose_address(address), join->rank);
    if (record) {
        join->has_same_program = join->same_program = record->has_joined;
        join->has_stage = record->stage.number > 0;
        join->stage = record->stage.number;
        *last_end = record->stage.last_end;
        record->has_joined = true;
    }
    unlock();
    if (!record)
        (void)fail_memory(error);
    return record;
}

void run_record_update(struct run_record *record, struct stage stage, uint32_t world_size,
                       uint64_t finished_launch)
{
    lock();
    record->stage = stage;
    record->world_size = world_size;
    record->finished_launch = finished_launch;
    if (finished_launch)
        watch_exit();
    unlock();
}

static struct run_record *lock_chiefs_record(const char *name, const char *address,
                                             struct error *error)
{
    lock();
    struct run_record *record = open_record(name, choose_address(address), 0);
    if (!record) {
        unlock();
        (void)fail_memory(error);
    }
    return record;
}

bool run_record_detach(const char *name, const char *address, epochd_run_state *state,
                       struct error *error)
{
    struct run_record *record = lock_chiefs_record(name, address, error);
    if (!record)
        return false;
    *state = (epochd_run_state){{[STATE_HAS_JOINED] = record->has_joined,
                                 [STATE_STAGE] = record->stage.number,
                                 [STATE_LAST_EPOCH] = (uint64_t)record->stage.last_end.epoch,
                                 [STATE_LAST_STEP] = (uint64_t)record->stage.last_end.step,
                                 [STATE_LAUNCH] = record->finished_launch}};
    record->finished_launch = 0;
    unlock();
    return true;
}

bool run_record_attach(const char *name, const char *address, const epochd_run_state *state,
                       struct error *error)
{
    struct run_record *record = lock_chiefs_record(name, address, error);
    if (!record)
        return false;
    record->has_joined = state->words[STATE_HAS_JOINED];
    record->stage = (struct stage){
        (uint32_t)state->words[STATE_STAGE],
        {(int64_t)state->words[STATE_LAST_EPOCH], (int64_t)state->words[STATE_LAST_STEP]}};
    record->finished_launch = state->words[STATE_LAUNCH];
    record->world_size = 1;
    watch_exit();
    unlock();
    return true;
}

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

/* The places in an epochd_run_state. */
enum {
    STATE_HAS_JOINED,
    STATE_STAGE,
    STATE_LAST_EPOCH,
    STATE_LAST_STEP,
    STATE_LAUNCH,
};

/* One for each rank, since threads may be ranks. They last as long as the process. */
struct program_job {
    struct program_job *next;
    char *name, *address; /* the address is empty for the default */
    uint32_t rank, world_size;
    bool has_joined;
    struct stage stage;
    uint64_t finished_launch;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct program_job *entries;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* A child goes on counting stages, but its exit is not its parent's. */
static void begin_child(void)
{
    for (struct program_job *entry = entries; entry; entry = entry->next)
        entry->finished_launch = 0;
    unlock();
}

static void ignore_notice(void *owner, const pb_Reply *notice)
{
    (void)owner;
    (void)notice;
}

static void report_exit(const struct program_job *entry)
{
    struct error ignored;
    struct channel *channel =
        channel_open(&(struct channel_options){.address = *entry->address ? entry->address : NULL,
                                               .timeout_ms = REPORT_TIMEOUT_MS,
                                               .on_message = ignore_notice},
                     &ignored);
    if (!channel)
        return;
    pb_Exit *exit = &channel_request(channel, pb_Request_exit_tag)->exit;
    *exit = (pb_Exit){
        .launch = entry->finished_launch, .rank = entry->rank, .world_size = entry->world_size};
    SET_TEXT(exit->job, entry->name);
    channel_call(channel, pb_Reply_done_tag, &ignored);
    channel_close(channel);
}

void run_record_report_exit(int status)
{
    if ((status & 0xff) != 0)
        return;
    lock();
    for (struct program_job *entry = entries; entry; entry = entry->next) {
        if (entry->finished_launch)
            report_exit(entry);
        entry->finished_launch = 0;
    }
    unlock();
}

static void exiting(int status, void *unused)
{
    (void)unused;
    run_record_report_exit(status);
}

/* Not before OpenSSL is in use: its own function would then run first, and end TLS. */
static void watch_exit(void)
{
    static bool is_watching;
    if (!is_watching)
        is_watching = on_exit(exiting, NULL) == 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock, unlock, begin_child);
}

static const char *choose_address(const char *address)
{
    if (!address)
        address = getenv("EPOCHD_ADDRESS");
    return address ? address : "";
}

static bool is_of(const struct program_job *entry, const char *name, const char *address)
{
    return strcmp(entry->name, name) == 0 && strcmp(entry->address, address) == 0;
}

static struct program_job *open_entry(const char *name, const char *address, uint32_t rank)
{
    for (struct program_job *entry = entries; entry; entry = entry->next)
        if (entry->rank == rank && is_of(entry, name, address))
            return entry;
    struct program_job made = {
        .next = entries, .name = strdup(name), .address = strdup(address), .rank = rank};
    struct program_job *entry = made.name && made.address ? malloc(sizeof *entry) : NULL;
    if (!entry) {
        free(made.name);
        free(made.address);
        return NULL;
    }
    *entry = made;
    return entries = entry;
}

struct program_job *program_join(pb_Join *join, const char *address, epochd_position *last_end,
                                 struct error *error)
{
    lock();
    struct program_job *entry = open_entry(join->job, choose_address(address), join->rank);
    if (entry) {
        join->has_same_program = join->same_program = entry->has_joined;
        join->has_stage = entry->stage.number > 0;
        join->stage = entry->stage.number;
        *last_end = entry->stage.last_end;
        entry->has_joined = true;
    }
    unlock();
    if (!entry)
        (void)fail_memory(error);
    return entry;
}

void program_note(struct program_job *entry, struct stage stage, uint32_t world_size,
                  uint64_t finished_launch)
{
    lock();
    entry->stage = stage;
    entry->world_size = world_size;
    entry->finished_launch = finished_launch;
    if (finished_launch)
        watch_exit();
    unlock();
}

static struct program_job *lock_chiefs_entry(const char *name, const char *address,
                                             struct error *error)
{
    lock();
    struct program_job *entry = open_entry(name, choose_address(address), 0);
    if (!entry) {
        unlock();
        (void)fail_memory(error);
    }
    return entry;
}

bool run_record_detach(const char *name, const char *address, epochd_run_state *state,
                       struct error *error)
{
    struct program_job *entry = lock_chiefs_entry(name, address, error);
    if (!entry)
        return false;
    *state = (epochd_run_state){{[STATE_HAS_JOINED] = entry->has_joined,
                                 [STATE_STAGE] = entry->stage.number,
                                 [STATE_LAST_EPOCH] = (uint64_t)entry->stage.last_end.epoch,
                                 [STATE_LAST_STEP] = (uint64_t)entry->stage.last_end.step,
                                 [STATE_LAUNCH] = entry->finished_launch}};
    entry->finished_launch = 0;
    unlock();
    return true;
}

bool run_record_attach(const char *name, const char *address, const epochd_run_state *state,
                       struct error *error)
{
    struct program_job *entry = lock_chiefs_entry(name, address, error);
    if (!entry)
        return false;
    entry->has_joined = state->words[STATE_HAS_JOINED];
    entry->stage = (struct stage){
        (uint32_t)state->words[STATE_STAGE],
        {(int64_t)state->words[STATE_LAST_EPOCH], (int64_t)state->words[STATE_LAST_STEP]}};
    entry->finished_launch = state->words[STATE_LAUNCH];
    entry->world_size = 1;
    watch_exit();
    unlock();
    return true;
}

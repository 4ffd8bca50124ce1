/*
 * A daemon sends anything at any time to a program that makes any calls. The library does the
 * program no harm, every call ends, and its errors and warnings are text.
 */
#include <string.h>

#include "common/scope.h"
#include "epochd.h"
#include "tests/fuzz/fake_daemon.h"

#define ADDRESS "fake"
#define TIMEOUT_SECONDS 0.2

enum {
    /* A reader would wait ten minutes for a daemon that sends nothing. */
    READER_TIMEOUT_MS = 1000
};

const ProtobufCMessageDescriptor *const fuzz_input_type = &pb__dialogue__descriptor;

struct program {
    int64_t rank, epoch;
    epochd_job *job;
    epochd_checkpoint *checkpoint;
};

static bool succeeds(epochd_status status)
{
    fuzz_trace("%s %s", epochd_status_name(status), status ? epochd_last_error() : "");
    expect((unsigned)status < ERROR_CODE_COUNT);
    if (status)
        expect_text(epochd_last_error());
    return status == EPOCHD_OK;
}

static void join(struct program *program)
{
    epochd_join_options options = EPOCHD_JOIN_OPTIONS_INIT;
    options.rank = program->rank;
    options.world_size = 2;
    options.timeout = TIMEOUT_SECONDS;
    options.address = ADDRESS;
    epochd_abandon(program->job);
    succeeds(epochd_join("job", &options, &program->job));
}

static void drop_checkpoint(struct program *program)
{
    size_t count = 0;
    const epochd_metric *metrics =
        program->checkpoint ? epochd_checkpoint_metrics(program->checkpoint, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        expect(strlen(metrics[i].name) <= LIMIT_NAME_BYTES);
    epochd_checkpoint_close(program->checkpoint);
    program->checkpoint = NULL;
}

static int has_timed_out(void *context)
{
    (void)context;
    return fake_daemon_ms_in_call() >= READER_TIMEOUT_MS;
}

static void read_job(struct program *program, bool watches)
{
    epochd_read_options options = EPOCHD_READ_OPTIONS_INIT;
    options.timeout = TIMEOUT_SECONDS;
    options.address = ADDRESS;
    options.interrupted = has_timed_out;
    drop_checkpoint(program);
    succeeds(watches ? epochd_watch("job", 1, &options, &program->checkpoint)
                     : epochd_latest("job", &options, &program->checkpoint));
    if (epochd_read_warning())
        expect_text(epochd_read_warning());
}

static void save(struct program *program, bool is_snapshot)
{
    epochd_save_options options = EPOCHD_SAVE_OPTIONS_INIT;
    options.step = 0;
    options.state = "state";
    options.state_bytes = strlen(options.state);
    epochd_tensor tensor = {"t", EPOCHD_F32, .data = &(float){0}};
    epochd_backup *backup;
    if (is_snapshot)
        succeeds(epochd_snapshot(program->job, program->epoch++, &tensor, 1, NULL, 0, &options));
    else if (succeeds(epochd_backup_begin(program->job, program->epoch++, &options, &backup)))
        succeeds(epochd_backup_end(backup));
}

static void make_call(struct program *program, Pb__Line__Call call)
{
    epochd_job *job = program->job;
    switch (call) {
    case PB__LINE__CALL__JOIN:
        join(program);
        break;
    case PB__LINE__CALL__RESTORE:
        drop_checkpoint(program);
        succeeds(epochd_restore(job, NULL, &program->checkpoint));
        break;
    case PB__LINE__CALL__OPEN_SHARD:
        succeeds(epochd_checkpoint_shard(program->checkpoint, 1, &(const char *){NULL}));
        break;
    case PB__LINE__CALL__REJECT:
        succeeds(epochd_checkpoint_reject(program->checkpoint, "why"));
        break;
    case PB__LINE__CALL__BACKUP:
    case PB__LINE__CALL__SNAPSHOT:
        save(program, call == PB__LINE__CALL__SNAPSHOT);
        break;
    case PB__LINE__CALL__SHOULD_SAVE:
        program->epoch++;
        succeeds(epochd_should_save(job, NULL, program->epoch / 2,
                                    program->epoch % 3 ? program->epoch : EPOCHD_UNSET, 0,
                                    &(int){0}));
        break;
    case PB__LINE__CALL__REQUEST_STOP:
        succeeds(epochd_request_stop(job, NULL));
        break;
    case PB__LINE__CALL__DELETE_BACKUP:
        succeeds(epochd_delete_backup(job));
        break;
    case PB__LINE__CALL__CLOSE:
        succeeds(epochd_close(job));
        program->job = NULL;
        break;
    case PB__LINE__CALL__LATEST:
    case PB__LINE__CALL__WATCH:
        read_job(program, call == PB__LINE__CALL__WATCH);
        break;
    default:
        succeeds(epochd_wait(job));
    }
}

static void check_status(epochd_job *job)
{
    epochd_position next = epochd_resume_at(job);
    expect(next.epoch >= 0 && next.step >= 0 && epochd_saved_epoch(job) >= -1);
    epochd_should_stop(job);
    for (const char *warning; (warning = epochd_next_warning(job));)
        expect_text(warning);
}

void fuzz_run_message(void *input)
{
    const Pb__Dialogue *dialogue = input;
    struct program program = {.rank = dialogue->rank % 2};
    fuzz_enter_scratch();
    fake_daemon_open(dialogue);
    for (const Pb__Line *line; (line = fake_daemon_next_call());) {
        fuzz_trace("-- call %d", line->call);
        make_call(&program, line->call);
        if (program.job)
            check_status(program.job);
    }
    epochd_abandon(program.job);
    drop_checkpoint(&program);
    fake_daemon_close();
}

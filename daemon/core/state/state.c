#include "daemon/core/state/state.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <syslog.h>

#include "common/checksum.h"
#include "common/error.h"
#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/base/memory.h"
#include "daemon/model/event.h"
#include "daemon/model/job_table.h"
#include "daemon/model/layout.h"
#include "daemon/model/membership.h"
#include "daemon/model/message.h"
#include "daemon/model/query.h"
#include "daemon/model/task.h"
#include "proto/limits.h"

bool core_is_coordinating(const struct core *core, const struct job *job)
{
    return !list_is_empty(job_table_find(&core->attempts_by_job, job)) ||
           !list_is_empty(job_table_find(&core->takeovers_by_job, job));
}

bool core_is_removing(const struct core *core, const struct job *job, struct checkpoint_ref ref)
{
    list_each (struct task, task, &core->tasks, link)
        if (task->kind == TASK_REMOVE_CHECKPOINT && checkpoint_ref_equal(task->ref, ref) &&
            job_equal(&task->job, job))
            return true;
    return false;
}

uint64_t core_new_id(struct core *core)
{
    uint32_t serial = ++core->last_serial;
    return XXH3_64bits_withSeed(&serial, sizeof serial, core->settings.seed) | 1;
}

void emit(struct core *core, struct action action)
{
    array_append(core->actions, core->action_count, action);
}

__attribute__((format(printf, 5, 0))) static void log_line(struct core *core, int priority,
                                                           const struct job *job,
                                                           struct subject subject,
                                                           const char *format, va_list arguments)
{
    char what[2 * LIMIT_TEXT_BYTES];
    text_vformat(what, sizeof what, format, arguments);
    char *text = job ? memory_format("job \"%s\" of uid %" PRIu32 ": %s",
                                     job->name[0] ? job->name : job->key.text, job->uid, what)
                     : memory_copy_text(what);
    text_clean(text);
    if (job && job->name[0]) {
        subject.job = memory_copy_text(job->name);
        subject.uid = job->uid;
    }
    emit(core, (struct action){
                   .kind = ACTION_LOG, .priority = priority, .text = text, .subject = subject});
}

void emit_log(struct core *core, int priority, const struct job *job, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line(core, priority, job, (struct subject){0}, format, arguments);
    va_end(arguments);
}

void emit_log_about(struct core *core, int priority, const struct job *job, struct subject subject,
                    const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line(core, priority, job, subject, format, arguments);
    va_end(arguments);
}

void emit_to_peer(struct core *core, uint64_t node, const struct job *job, uint64_t attempt,
                  Pb__Peer *message)
{
    const struct peer *peer = membership_find(core->membership, node);
    message->uid = job ? job->uid : 0;
    message->job = job ? (char *)job->name : "";
    message->attempt = attempt;
    emit(core, (struct action){.kind = ACTION_SEND_TO_PEER,
                               .node = node,
                               .message = message_pack(message),
                               .text = peer ? memory_copy_text(peer->record->address) : NULL});
}

struct task *emit_task(struct core *core, enum task_kind kind, const struct job *job,
                       task_done *done, void *owner)
{
    struct task *task = memory_new(struct task);
    task->kind = kind;
    task->done = done ? done : task_log_failure;
    task->owner = owner;
    task->progressed_ms = core->now.steady_ms;
    if (job)
        task->job = *job;
    list_append(&core->tasks, &task->link);
    emit(core, (struct action){.kind = ACTION_RUN_TASK, .task = task});
    return task;
}

void task_finish(struct core *core, struct task *task)
{
    list_remove(&task->link);
    task->done(core, task);
    task_free(task);
}

void task_log_failure(struct core *core, struct task *task)
{
    if (task->error.code)
        emit_log(core, LOG_WARNING, task->job.key.text[0] ? &task->job : NULL, "%s",
                 task->error.text);
}

void emit_query(struct core *core, struct query *query, query_done *done, void *owner)
{
    query->done = done;
    query->owner = owner;
    core->queries++;
    emit(core, (struct action){.kind = ACTION_RUN_QUERY, .query = query});
}

void query_finish(struct core *core, struct query *query)
{
    core->queries--;
    if (query->error.code == ERROR_UNAVAILABLE)
        core->catalog_failed_ms = core->now.steady_ms;
    query->done(core, query);
    query_free(query);
}

unsigned state_move(struct core *core, const struct job *job, const struct state_rule *rules,
                    unsigned from, unsigned to)
{
    assert(rules[from].next & STATE(to));
    emit_log(core, LOG_DEBUG, job, "%s -> %s", rules[from].name, rules[to].name);
    return to;
}

bool core_may_get_workers_back(const struct core *core)
{
    return core->now.steady_ms - core->started.steady_ms < core->settings.failure_timeout_ms;
}

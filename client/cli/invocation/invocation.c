#include "client/cli/invocation/invocation.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/cli/command_table.h"
#include "client/cli/results/result.h"
#include "client/cli/terminal/progress.h"

void invocation_warn(const char *text)
{
    progress_clear();
    fprintf(stderr, "epochctl: %s\n", text);
}

void invocation_collect(void *owner, const pb_Reply *message)
{
    struct invocation *invocation = owner;
    if (message->which_body == pb_Reply_warning_tag)
        invocation_warn(message->warning.text);
    else if (message->which_body == pb_Reply_progress_tag && message->progress.has_total)
        progress_set(message->progress.done, message->progress.total);
    else
        reply_rows_add(invocation->rows, message);
    progress_tick();
}

/* The members of a oneof share their storage. */
json_t *invocation_ask(struct invocation *invocation, pb_size_t tag, struct error *error)
{
    json_auto_t *rows = json_array();
    invocation->rows = rows;
    channel_request(invocation->channel, tag)->list_jobs = invocation->selection;
    bool done = channel_call(invocation->channel, pb_Reply_done_tag, error);
    invocation->rows = NULL;
    return done ? json_incref(rows) : NULL;
}

/* A script has nobody to answer, and means what it says. */
bool invocation_would_ask(const struct invocation *invocation)
{
    return !invocation->yes && isatty(STDIN_FILENO);
}

bool invocation_confirm(const struct invocation *invocation, struct error *error,
                        const char *question, ...)
{
    if (!invocation_would_ask(invocation))
        return true;
    progress_clear();
    va_list arguments;
    va_start(arguments, question);
    vfprintf(stderr, question, arguments);
    va_end(arguments);
    fputs(" [y/N] ", stderr);
    char answer[16] = "";
    if (fgets(answer, sizeof answer, stdin))
        answer[strcspn(answer, " \r\n")] = '\0';
    else
        fputc('\n', stderr);
    progress_begin(invocation->command->activity);
    return strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0 ||
           fail(error, ERROR_INVALID, "nothing was changed");
}

const char *invocation_series(const struct invocation *invocation)
{
    return invocation->selection.has_series ? invocation->selection.series : BACKUP_SERIES;
}

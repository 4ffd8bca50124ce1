#include "client/cli/command_table.h"

#include <string.h>

#include "client/cli/commands/backup.h"
#include "client/cli/commands/delete_backup.h"
#include "client/cli/commands/drain.h"
#include "client/cli/commands/export.h"
#include "client/cli/commands/import.h"
#include "client/cli/commands/jobs.h"
#include "client/cli/commands/keygen.h"
#include "client/cli/commands/keys.h"
#include "client/cli/commands/ls.h"
#include "client/cli/commands/nodes.h"
#include "client/cli/commands/pin.h"
#include "client/cli/commands/ping.h"
#include "client/cli/commands/rebuild.h"
#include "client/cli/commands/report.h"
#include "client/cli/commands/rm.h"
#include "client/cli/commands/rollback.h"
#include "client/cli/commands/run.h"
#include "client/cli/commands/show.h"
#include "client/cli/commands/status.h"
#include "client/cli/commands/stop.h"
#include "client/cli/commands/top.h"
#include "client/cli/commands/unpin.h"
#include "client/cli/commands/verify.h"
#include "client/cli/commands/wait.h"
#include "client/cli/commands/web.h"
#include "common/scope.h"
#include "common/suggest.h"

/* clang-format off */
const struct command *const command_table[] = {
    &run_command,
    &ping_command,
    &status_command,
    &jobs_command,
    &top_command,
    &web_command,
    &report_command,
    &ls_command,
    &show_command,
    &verify_command,
    &wait_command,
    &backup_command,
    &stop_command,
    &rollback_command,
    &pin_command,
    &unpin_command,
    &delete_backup_command,
    &rm_command,
    &export_command,
    &import_command,
    &nodes_command,
    &drain_command,
    &rebuild_command,
    &keygen_command,
    &keys_command,
    NULL,
};
/* clang-format on */

const struct command *command_table_find(const char *name)
{
    for (size_t i = 0; command_table[i]; i++)
        if (strcmp(command_table[i]->name, name) == 0)
            return command_table[i];
    return NULL;
}

const char *command_table_suggest(const char *word)
{
    /* What other tools call them. */
    static const char *const synonyms[][2] = {
        {"list", "ls"},       {"ps", "jobs"},   {"df", "status"},    {"du", "status"},
        {"describe", "show"}, {"info", "show"}, {"delete", "rm"},    {"remove", "rm"},
        {"save", "backup"},   {"watch", "top"}, {"check", "verify"}, {"restore", "rollback"},
        {"goodput", "report"}};
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (strcmp(word, synonyms[i][0]) == 0)
            return synonyms[i][1];
    struct suggestion suggestion = {word};
    for (size_t i = 0; command_table[i]; i++)
        suggestion_consider(&suggestion, command_table[i]->name);
    return suggestion.best;
}

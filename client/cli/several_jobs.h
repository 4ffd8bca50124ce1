/* A command for each of several jobs, which are given by names or by patterns. */
#pragma once

#include "client/cli/commands/command.h"

/* False for one name, or one pattern that is a job's very name. Blocks. */
bool several_jobs_are_given(struct invocation *invocation);
/*
 * Gives an array with the "job", "result", "error" and "exit_code" of each. A failure for one does
 * not stop the others. NULL, with nothing done, if a name matches no job or the user says no.
 */
json_t *several_jobs_run(const struct command *command, struct invocation *invocation,
                         struct error *error);
void several_jobs_print(const struct command *command, const json_t *outcomes);
/* The highest. */
enum exit_code several_jobs_exit_code(const json_t *outcomes);

#include "client/cli/invocation/invocation.h"

const char *invocation_series(const struct invocation *invocation)
{
    return invocation->selection.has_series ? invocation->selection.series : BACKUP_SERIES;
}

void invocation_include_unusable(struct invocation *invocation)
{
    invocation->selection.has_include_unusable = invocation->selection.include_unusable = true;
}

void invocation_note_job_timeout(struct invocation *invocation, const struct error *error)
{
    if (error->code == ERROR_TIMEOUT && !invocation->channel->broken.code)
        invocation->failure_code = EXIT_TIMEOUT;
}

#include "client/lib/environment/run_tags.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/text.h"

enum launcher {
    LAUNCHER_OWN,
    LAUNCHER_SLURM,
    LAUNCHER_TORCHRUN,
    LAUNCHER_TORCHRUN_AGENT,
};

static uint64_t read_count(const char *name)
{
    const char *text = getenv(name);
    uint64_t count;
    return text && text_to_number(text, UINT64_MAX, &count) ? count : 0;
}

static bool read_tag(enum launcher launcher, const char *run, const char *count, pb_RunTag *tag)
{
    const char *id = getenv(run);
    if (!id || !*id)
        return false;
    *tag = (pb_RunTag){XXH3_64bits_withSeed(id, strlen(id), launcher), read_count(count)};
    return true;
}

/*
 * torchrun's run id is "none" or the user's, and so the same for each use of a command, and its
 * count stands still when another node fails. But each agent makes a log directory of its own, and
 * a session for each worker that it starts.
 */
static bool read_agent(pb_RunTag *tag)
{
    const char *file = getenv("TORCHELASTIC_ERROR_FILE");
    const char *end = NULL;
    for (const char *at = file; at && (at = strstr(at, "/attempt_")); at++)
        end = at;
    if (!end)
        return false;
    *tag = (pb_RunTag){XXH3_64bits_withSeed(file, (size_t)(end - file), LAUNCHER_TORCHRUN_AGENT),
                       read_count("TORCHELASTIC_RESTART_COUNT") << 32 | (uint32_t)getsid(0)};
    return true;
}

pb_size_t run_tags_read(pb_RunTag tags[LIMIT_RUN_TAGS])
{
    pb_size_t count = 0;
    count += read_tag(LAUNCHER_OWN, "EPOCHD_RUN_ID", "EPOCHD_RESTART_COUNT", &tags[count]);
    count += read_tag(LAUNCHER_SLURM, "SLURM_JOB_ID", "SLURM_RESTART_COUNT", &tags[count]);
    bool has_agent = read_agent(&tags[count]);
    count += has_agent;
    /* Among several nodes, the chief may come under another agent. */
    if (!has_agent || read_count("GROUP_WORLD_SIZE") > 1)
        count += read_tag(LAUNCHER_TORCHRUN, "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
                          &tags[count]);
    return count;
}

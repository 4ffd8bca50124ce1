#include "client/lib/job/other_stores.h"

#include <dirent.h>
#include <sys/stat.h>

#include "client/lib/base/files.h"
#include "common/job_key.h"
#include "common/own_store.h"
#include "common/scope.h"

static bool has_checkpoints(const char *store, const char *job)
{
    char key[JOB_KEY_SIZE];
    char path[PATH_MAX];
    job_key_make(job, key);
    text_format(path, sizeof path, "%s/users/%ju/jobs/%s", store, (uintmax_t)geteuid(), key);
    DIR *directory = opendir(path);
    const struct dirent *entry = NULL;
    while (directory && (entry = readdir(directory)) && !files_is_entry(entry))
        continue;
    bool found = entry != NULL;
    if (directory)
        closedir(directory);
    return found;
}

void other_stores_check(epochd_job *job)
{
    char parent[PATH_MAX];
    if (!own_store_base(parent))
        return;
    char *base = strrchr(parent, '/');
    *base++ = '\0';
    DIR *stores = opendir(parent);
    for (const struct dirent *entry; stores && (entry = readdir(stores));) {
        char store[PATH_MAX];
        struct stat status;
        if (text_after(base, entry->d_name) && files_join(store, parent, entry->d_name) &&
            stat(store, &status) == 0 &&
            status.st_ino != job->client.channel->welcome.state_inode &&
            has_checkpoints(store, job->join_request.job))
            client_warn(&job->client,
                        "job \"%s\" is new to this daemon, but has checkpoints in %s; to go on "
                        "from those, launch with `epochctl run --state-dir %s -- COMMAND`, or "
                        "export the job there and import it here",
                        job->join_request.job, store, store);
    }
    if (stores)
        closedir(stores);
}

#include "client/cli/run/private_daemon.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "client/cli/run/helper.h"
#include "client/cli/run/process.h"
#include "client/cli/terminal/prompt.h"
#include "client/lib/base/files.h"
#include "client/lib/connection/own_daemon.h"
#include "client/lib/environment/daemon_program.h"
#include "common/file_system.h"
#include "common/job_key.h"
#include "common/own_store.h"
#include "common/scope.h"

#define KEY_FILE "cluster.key"

/* The first that is on a disk of this node, or else the first that can be written to. */
static const char *choose_scratch(void)
{
    const char *places[] = {getenv("SLURM_TMPDIR"), getenv("TMPDIR"), "/var/tmp", "/tmp"};
    const char *any = NULL;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (!places[i] || *places[i] != '/' || access(places[i], W_OK | X_OK) < 0)
            continue;
        if (file_system_of(places[i]) == FILE_SYSTEM_DISK)
            return places[i];
        any = any ? any : places[i];
    }
    return any;
}

/* Its parent may be one that all users write to. */
static bool make_own_directory(const char *path, struct error *error)
{
    struct stat status;
    if ((mkdir(path, S_IRWXU) < 0 && errno != EEXIST) || lstat(path, &status) < 0)
        return fail_errno(error, "cannot make %s (see --state-dir)", path);
    return (S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
            !(status.st_mode & (S_IWGRP | S_IWOTH))) ||
           fail(error, ERROR_DENIED, "%s is not a directory of this user's alone; give --state-dir",
                path);
}

static bool make_parent(const struct plan *plan, char path[PATH_MAX], struct error *error)
{
    if (plan->options->state_dir) {
        plan_resolve_path(plan->options->state_dir, path);
        return files_make_path(path) || fail_errno(error, "cannot make %s (see --state-dir)", path);
    }
    const char *scratch = choose_scratch();
    if (!scratch)
        return fail(error, ERROR_DENIED,
                    "no directory for temporary files is writable; give --state-dir");
    text_format(path, PATH_MAX, "%s/epochd-%ju", scratch, (uintmax_t)geteuid());
    return make_own_directory(path, error);
}

/* One for each archive and node, since jobs share nodes, and nodes may share the disk. */
static bool make_directory(struct private_daemon *daemon, const struct plan *plan,
                           struct error *error)
{
    if (!make_parent(plan, daemon->directory, error))
        return false;
    if (*plan->archive) {
        char name[PATH_MAX + LIMIT_NAME_BYTES];
        char key[JOB_KEY_SIZE];
        text_format(name, sizeof name, "%s %s %s", files_name(plan->archive),
                    plan->allocation.size > 1 ? plan->allocation.node : "", plan->archive);
        job_key_make(name, key);
        text_append(daemon->directory, PATH_MAX, "/%s", key);
    }
    text_format(daemon->store, PATH_MAX, *plan->archive ? "%s/store" : "%s", daemon->directory);
    text_format(daemon->socket, PATH_MAX, "%s/run.sock", daemon->directory);
    return !*plan->archive || make_own_directory(daemon->directory, error);
}

static bool lock_directory(struct private_daemon *daemon, const struct plan *plan,
                           struct error *error)
{
    char path[PATH_MAX];
    text_format(path, sizeof path, "%s/run.lock", daemon->directory);
    scoped_fd lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0) {
        daemon->lock = scope_take_fd(&lock);
        return true;
    }
    if (lock < 0 || errno != EWOULDBLOCK)
        return fail_errno(error, "cannot lock %s (see --state-dir)", path);
    return fail(error, ERROR_BUSY,
                "another `epochctl run` on this node is using %s; give each job its own, or reach "
                "that one with `epochctl --address %s`",
                *plan->archive ? plan->archive : daemon->directory, daemon->socket);
}

bool private_daemon_prepare(struct private_daemon *daemon, const struct plan *plan,
                            struct error *error)
{
    if (!make_directory(daemon, plan, error))
        return false;
    if (!plan->allocation.is_first_on_node)
        return true;
    if (!lock_directory(daemon, plan, error))
        return false;
    const char *action = plan->allocation.size > 1 ? "prepare" : "prepare-alone";
    struct helper_call call = {.action = *plan->archive ? action : "await-store",
                               .archive = plan->archive,
                               .state_dir = daemon->store,
                               .config = plan->options->config};
    bool is_prepared = helper_call(&call, error);
    daemon->had_store = own_store_exists_at(daemon->store);
    char *rest = NULL;
    for (const char *line = is_prepared ? strtok_r(call.output, "\n", &rest) : NULL; line;
         line = strtok_r(NULL, "\n", &rest))
        if (plan->allocation.rank == 0)
            prompt_say("%s", line);
    return is_prepared;
}

/* Without it, those steps need --address. */
static void link_for_other_steps(struct private_daemon *daemon)
{
    if (!getenv("SLURM_JOB_ID"))
        return;
    if (!own_daemon_link_of_allocation(daemon->link))
        mkdir(daemon->link, S_IRWXU);
    if (!own_daemon_link_of_allocation(daemon->link) ||
        (unlink(daemon->link) < 0 && errno != ENOENT) || symlink(daemon->socket, daemon->link) < 0)
        daemon->link[0] = '\0';
}

bool private_daemon_start(struct private_daemon *daemon, const struct plan *plan,
                          const struct terms *terms, struct error *error)
{
    char program[PATH_MAX];
    char key_file[PATH_MAX] = "";
    if (!daemon_program_find(program, error))
        return false;
    if (*terms->listen) {
        text_format(key_file, sizeof key_file, "%s/" KEY_FILE, daemon->directory);
        unlink(key_file);
        if (!key_write(key_file, &terms->cluster_key, error))
            return false;
    }
    struct daemon_arguments arguments = {{program}, 1};
    daemon_arguments_add(&arguments, "--for-run", "serve");
    daemon_arguments_add(&arguments, "--config", plan->options->config);
    daemon_arguments_add(&arguments, "--state-dir", daemon->store);
    daemon_arguments_add(&arguments, "--socket", daemon->socket);
    daemon_arguments_add(&arguments, "--node", plan->allocation.node);
    daemon_arguments_add(&arguments, "--archive", plan->archive);
    daemon_arguments_add(&arguments, "--listen", terms->listen);
    daemon_arguments_add(&arguments, "--key-file", key_file);
    daemon_arguments_add(&arguments, "--catalog", *terms->catalog ? terms->catalog : "embedded");

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot start %s", program);
    scoped_fd input = ends[0];
    scope_close(&daemon->lifeline);
    daemon->lifeline = ends[1];
    pid_t pid = process_start_shielded(arguments.words, input, -1);
    if (pid < 0)
        return fail_errno(error, "cannot start %s", program);
    daemon->pid = pid;
    link_for_other_steps(daemon);
    return true;
}

void private_daemon_stop(struct private_daemon *daemon)
{
    scope_close(&daemon->lifeline);
}

void private_daemon_clean_up(struct private_daemon *daemon, const struct plan *plan,
                             bool keeps_store)
{
    if (daemon->lock < 0)
        return;
    char path[PATH_MAX] = "";
    if (readlink(daemon->link, path, sizeof path - 1) > 0 && strcmp(path, daemon->socket) == 0)
        unlink(daemon->link);
    if (*plan->archive && files_join(path, daemon->directory, KEY_FILE))
        unlink(path);
    if (*plan->archive && !keeps_store)
        files_remove(daemon->directory);
    scope_close(&daemon->lock);
}

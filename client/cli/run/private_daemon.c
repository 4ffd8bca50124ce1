#include "client/cli/run/private_daemon.h"

#include <dirent.h>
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
#include "common/io.h"
#include "common/job_key.h"
#include "common/own_store.h"
#include "common/scope.h"

#define KEY_FILE "cluster.key"
#define STORE "store"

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

static bool has_store_of_an_archive(const char *parent)
{
    DIR *directory = opendir(parent);
    bool found = false;
    for (const struct dirent *entry; !found && directory && (entry = readdir(directory));) {
        char store[PATH_MAX];
        text_format(store, sizeof store, "%s/%s/" STORE, parent, entry->d_name);
        found = job_key_is_valid(entry->d_name) && own_store_exists_at(store);
    }
    if (directory)
        closedir(directory);
    return found;
}

/* Runs with and without an archive have different stores there. */
static bool check_hides_no_store(const struct plan *plan, const char *parent, struct error *error)
{
    if (*plan->archive && own_store_exists_at(parent))
        return fail(error, ERROR_INVALID,
                    "%s has checkpoints of runs without an archive; give another --state-dir, and "
                    "bring a job over with `epochctl export` and `epochctl import`",
                    parent);
    return *plan->archive || own_store_exists_at(parent) || !has_store_of_an_archive(parent) ||
           fail(error, ERROR_INVALID,
                "%s has been used with --archive; give that again, or another --state-dir", parent);
}

/* One for each archive and node, since jobs share nodes, and nodes may share the disk. */
static bool make_directory(struct private_daemon *daemon, const struct plan *plan,
                           const char *parent, const char *node, struct error *error)
{
    text_copy(daemon->directory, PATH_MAX, parent);
    if (*plan->archive) {
        char name[PATH_MAX + LIMIT_NAME_BYTES];
        char key[JOB_KEY_SIZE];
        text_format(name, sizeof name, "%s %s %s", files_name(plan->archive), node, plan->archive);
        job_key_make(name, key);
        text_append(daemon->directory, PATH_MAX, "/%s", key);
    }
    text_format(daemon->store, PATH_MAX, *plan->archive ? "%s/" STORE : "%s", daemon->directory);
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

/* Outside Slurm, a machine's name and rank may change between runs, so it takes the first free one.
 */
static bool take_directory(struct private_daemon *daemon, const struct plan *plan,
                           const char *parent, struct error *error)
{
    const struct allocation *allocation = &plan->allocation;
    if (plan->options->nodes <= 1)
        return make_directory(daemon, plan, parent, allocation->size > 1 ? allocation->node : "",
                              error) &&
               (!allocation->is_first_on_node || lock_directory(daemon, plan, error));
    error->code = ERROR_BUSY;
    for (uint32_t i = 0; i < allocation->size && error->code == ERROR_BUSY; i++) {
        char number[16];
        text_format(number, sizeof number, "%u", i);
        if (make_directory(daemon, plan, parent, number, error) &&
            lock_directory(daemon, plan, error))
            return true;
    }
    return false;
}

bool private_daemon_prepare(struct private_daemon *daemon, const struct plan *plan,
                            struct error *error)
{
    char parent[PATH_MAX];
    if (!make_parent(plan, parent, error) || !check_hides_no_store(plan, parent, error) ||
        !take_directory(daemon, plan, parent, error))
        return false;
    if (daemon->lock < 0)
        return true;
    const char *action = plan->allocation.size > 1 ? "prepare" : "prepare-alone";
    struct helper_call call = {.action = *plan->archive ? action : "await-store",
                               .archive = plan->archive,
                               .state_dir = daemon->store,
                               .config = plan->options->config};
    bool had_store = own_store_exists_at(daemon->store);
    bool is_prepared = helper_call(&call, error);
    daemon->had_store = own_store_exists_at(daemon->store);
    if (is_prepared && *call.output && (plan->allocation.rank == 0 || had_store))
        prompt_say("%s", call.output);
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

void private_daemon_expect_stop(const struct private_daemon *daemon)
{
    if (daemon->pid)
        io_write_all(daemon->lifeline, "\n", 1);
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

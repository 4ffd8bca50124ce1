#include "daemon/on_demand.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/address.h"
#include "common/own_store.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/config/load.h"
#include "daemon/config/systemd.h"
#include "daemon/io/fs.h"

/* Held until the process ends, which is later than it gives up its socket. */
#define LOCK_FILE "on-demand.lock"

enum {
    RETRY_MS = 10,
    /* A log that is longer is replaced at a start, and kept once. */
    LOG_BYTES = 1024 * 1024,
};

/* They would keep the worker's pipes, files and devices open after its end. */
static void close_inherited_descriptors(void)
{
    scoped_names names = {0};
    int directory = fs_open_dir(AT_FDCWD, "/proc/self/fd");
    fs_list(directory, SIZE_MAX, &names);
    scope_close(&directory);
    uint64_t fd;
    for (size_t i = 0; i < names.count; i++)
        if (text_to_number(names.items[i], INT_MAX, &fd) && fd > STDERR_FILENO)
            close((int)fd);
}

/* These are about a service that the worker is part of. */
static void forget_systemd(void)
{
    static const char *const variables[] = {"NOTIFY_SOCKET", "WATCHDOG_USEC", "JOURNAL_STREAM"};
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        unsetenv(variables[i]);
}

static bool client_has_gone(void)
{
    return poll(&(struct pollfd){.fd = STDERR_FILENO}, 1, RETRY_MS) > 0;
}

bool on_demand_detach(const struct config *config, struct error *error)
{
    char directory[PATH_MAX];
    close_inherited_descriptors();
    forget_systemd();
    if (!own_store_path(directory))
        return fail(error, ERROR_UNAVAILABLE, "this user has no home; set HOME");
    if (!fs_make_path(directory, FS_PRIVATE_DIR) || chdir(directory) < 0)
        return fail_errno(error, "cannot make %s (see XDG_STATE_HOME)", directory);

    /* Launchers end a worker's children, or its process group, or its session. */
    pid_t child = fork();
    if (child < 0)
        return fail_errno(error, "cannot fork");
    if (child > 0)
        _exit(EXIT_SUCCESS);
    setsid();

    /* Its holder is starting, serving or stopping. */
    int lock = open(LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    while (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            scope_close(&lock);
        else if (address_is_listened_on(config->socket) || client_has_gone())
            _exit(EXIT_SUCCESS);
    }
    return lock >= 0 || fail_errno(error, "cannot lock %s/" LOCK_FILE, directory);
}

void on_demand_tell_ready(void)
{
    struct stat status;
    if (stat(OWN_STORE_LOG, &status) == 0 && status.st_size > LOG_BYTES)
        rename(OWN_STORE_LOG, OWN_STORE_LOG ".1");
    scoped_fd log = open(OWN_STORE_LOG, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    /* Standard output is /dev/null. */
    dup2(log >= 0 ? log : STDOUT_FILENO, STDERR_FILENO);
}

void on_demand_note_operators(const struct config *config)
{
    char directory[PATH_MAX];
    char socket[PATH_MAX];
    address_default_socket(socket);
    if (systemd_started_us() || strcmp(config->socket, socket) != 0 || !own_store_path(directory))
        return;
    scoped_memory char *link = memory_format("%s/" OWN_STORE_BY_HAND, directory);
    scoped_memory char *working = getcwd(NULL, 0);
    scoped_memory char *target = *config->state_dir == '/' || !working
                                     ? memory_copy_text(config->state_dir)
                                     : memory_format("%s/%s", working, config->state_dir);
    unlink(link);
    if ((strcmp(target, directory) != 0 || *config->archive ||
         config_was_given(config, config->catalog) || *config->listen) &&
        fs_make_path(directory, FS_PASSAGE_DIR))
        (void)!symlink(target, link);
}

#include "common/own_store.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/file_system.h"
#include "common/text.h"

/* A link whose target is a host's name, since even NFS makes one atomically. */
#define CLAIM "epochd.host"

enum {
    PASSWD_ENTRY_BYTES = 16 * 1024,
    /* Docker and Podman name a container so, unless they are told a name. */
    CONTAINER_ID_DIGITS = 12,
};

/* The XDG specification says to ignore relative paths. */
static bool find_xdg_path(const char *variable, const char *in_home, const char *name,
                          char path[PATH_MAX])
{
    const char *given = getenv(variable);
    if (given && *given == '/') {
        text_format(path, PATH_MAX, "%s/%s", given, name);
        return true;
    }
    char strings[PASSWD_ENTRY_BYTES];
    struct passwd entry;
    struct passwd *user = NULL;
    const char *home = getenv("HOME");
    if ((!home || *home != '/') &&
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user) == 0 && user)
        home = user->pw_dir;
    if (!home || *home != '/')
        return false;
    text_format(path, PATH_MAX, "%s/%s/%s", home, in_home, name);
    return true;
}

bool own_store_base(char path[PATH_MAX])
{
    return find_xdg_path("XDG_STATE_HOME", ".local/state", "epochd", path);
}

bool own_store_config_file(char path[PATH_MAX])
{
    return find_xdg_path("XDG_CONFIG_HOME", ".config", "epochd/epochd.conf", path);
}

bool own_store_exists_at(const char *directory)
{
    char file[PATH_MAX];
    text_format(file, sizeof file, "%s/epochd.store", directory);
    return access(file, F_OK) == 0;
}

static bool is_claimed_by_another(const char *base, const char *host)
{
    char link[PATH_MAX];
    char claimant[PATH_MAX] = "";
    text_format(link, sizeof link, "%s/" CLAIM, base);
    return readlink(link, claimant, sizeof claimant - 1) > 0 && strcmp(claimant, host) != 0;
}

/* Elsewhere the host's name must play no part, since a laptop's or a container's changes. */
static bool is_shared_by_hosts(const char *path, struct utsname *host)
{
    if (file_system_of(path) != FILE_SYSTEM_NETWORK || uname(host) < 0)
        return false;
    return strlen(host->nodename) != CONTAINER_ID_DIGITS ||
           strspn(host->nodename, "0123456789abcdef") != CONTAINER_ID_DIGITS;
}

bool own_store_path(char path[PATH_MAX])
{
    struct utsname host;
    if (!own_store_base(path))
        return false;
    if (is_shared_by_hosts(path, &host) &&
        (!own_store_exists_at(path) || is_claimed_by_another(path, host.nodename)))
        text_append(path, PATH_MAX, "-%s", host.nodename);
    return true;
}

void own_store_claim(void)
{
    char path[PATH_MAX];
    struct utsname host;
    if (!own_store_base(path) || !is_shared_by_hosts(path, &host) || !own_store_exists_at(path))
        return;
    text_append(path, sizeof path, "/" CLAIM);
    (void)!symlink(host.nodename, path);
}

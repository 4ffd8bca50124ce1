#include "client/lib/connection/client.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"

void *client_new_locked(size_t size)
{
    struct client *client = calloc(1, size);
    if (!client)
        return NULL;
    client->pid = getpid();
    client->refs = 1;
    /* So that a call from a signal handler gets an error, and not a deadlock. */
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&client->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(&client->mutex);
    return client;
}

static bool lock_mutex(struct client *client, struct error *error)
{
    if (client->pid != getpid())
        return fail(
            error, ERROR_INVALID,
            "this job was opened by the parent of this process; a forked child cannot use it");
    if (pthread_mutex_lock(&client->mutex) != 0)
        return fail(error, ERROR_INVALID,
                    "this thread is already in a call on this job; in a signal handler, set a flag "
                    "and make the call afterwards");
    return true;
}

bool client_lock(struct client *client, struct error *error)
{
    if (!lock_mutex(client, error))
        return false;
    if (client->channel)
        return true;
    pthread_mutex_unlock(&client->mutex);
    return fail(error, ERROR_INVALID, "the job is closed; make this call before closing it");
}

epochd_status client_unlock(struct client *client, bool succeeded)
{
    pthread_mutex_unlock(&client->mutex);
    return api_status(succeeded);
}

void client_unref(struct client *client)
{
    struct error ignored;
    if (!lock_mutex(client, &ignored))
        return;
    bool last = --client->refs == 0;
    pthread_mutex_unlock(&client->mutex);
    if (!last)
        return;
    channel_close(client->channel);
    while (client->warning_count)
        free(client->warnings[--client->warning_count]);
    pthread_mutex_destroy(&client->mutex);
    free(client);
}

bool client_check_sees_state_dir(const pb_Welcome *welcome, struct error *error)
{
    /* The extra dot needs the right to enter the directory, and not just to see it. */
    char inside[sizeof welcome->state_dir + 2];
    text_format(inside, sizeof inside, "%s/.", welcome->state_dir);
    struct stat status;
    bool found = stat(inside, &status) == 0;
    if (!found && errno == EACCES)
        return fail(error, ERROR_DENIED,
                    "this process may not enter epochd's state directory %s; give its user the x "
                    "permission on every directory on the way",
                    welcome->state_dir);
    if (!found || status.st_ino != welcome->state_inode)
        return fail(error, ERROR_UNAVAILABLE,
                    "this process cannot see epochd's state directory; in a container, mount %s "
                    "at that same path",
                    welcome->state_dir);
    return true;
}

void client_warn(struct client *client, const char *format, ...)
{
    if (client->warning_count == CLIENT_MAX_WARNINGS)
        return;
    char text[LIMIT_TEXT_BYTES + 1];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    text_clean(text);
    client->warnings[client->warning_count] = strdup(text);
    client->warning_count += client->warnings[client->warning_count] != NULL;
}

const char *client_next_warning(struct client *client)
{
    static _Thread_local char text[LIMIT_TEXT_BYTES + 1];
    struct error ignored;
    if (!client_lock(client, &ignored))
        return NULL;
    bool any = client->warning_count > 0;
    if (any) {
        text_copy(text, sizeof text, client->warnings[0]);
        free(client->warnings[0]);
        memmove(client->warnings, client->warnings + 1, --client->warning_count * sizeof(char *));
    }
    client_unlock(client, true);
    return any ? text : NULL;
}

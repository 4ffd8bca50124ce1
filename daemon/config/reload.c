/*
 * The file is read on a thread, since it may be in a home directory on a slow mount. It is taken
 * whole or not at all.
 */
#include "daemon/config/reload.h"

#include <sys/stat.h>
#include <syslog.h>

#include "common/error.h"
#include "common/scope.h"
#include "daemon/base/memory.h"
#include "daemon/config/config.h"
#include "daemon/config/load.h"
#include "daemon/config/setting.h"
#include "daemon/io/log.h"
#include "daemon/io/loop.h"
#include "daemon/io/pool.h"

struct reload {
    uv_signal_t signal;
    struct pool *pool;
    struct config *config;
    const struct config_flags *flags;
    reload_begun *begun;
    reload_done *done; /* NULL once closing */
    void *context;
    bool busy, again;

    /* The thread's, while it is busy. */
    struct config fresh;
    struct error error;
    bool succeeded;
};

/* A pipe that was read at the start would now seem empty, and undo every setting. */
static bool check_is_a_file(const char *path, struct error *error)
{
    struct stat status;
    return !path || stat(path, &status) < 0 || S_ISREG(status.st_mode) ||
           fail(error, ERROR_INVALID, "%s is not a regular file, and cannot be read twice", path);
}

static void read_settings(void *context, void *item)
{
    (void)item;
    struct reload *reload = context;
    reload->succeeded = check_is_a_file(reload->flags->file, &reload->error) &&
                        config_load(&reload->fresh, reload->flags, &reload->error);
}

static void adopt(struct config *config, const struct config *fresh)
{
    log_set_level((int)fresh->log_level);
    for (const struct setting *setting = settings; setting < settings + SETTINGS; setting++) {
        if (!setting_reload(setting, config, fresh))
            continue;
        scoped_memory char *value = setting_format(setting, config);
        if (setting->reloads)
            log_write(LOG_INFO, "%s is now %s", setting->name, value);
        else
            log_write(LOG_WARNING, "%s has changed, but stays %s until epochd is restarted",
                      setting->name, *value ? value : "unset");
    }
    if (*fresh->file)
        log_write(LOG_INFO, "reloaded %s", fresh->file);
    else
        log_write(LOG_INFO, "there is no file to reload; the flags and the defaults hold");
}

/* However many signals come during a reading, one more reading serves them all. */
static void begin(uv_signal_t *signal, int number)
{
    (void)number;
    struct reload *reload = signal->data;
    reload->again = reload->busy;
    if (reload->busy)
        return;
    reload->busy = true;
    reload->begun(reload->context);
    pool_submit(reload->pool, NULL);
}

static void finish(void *context, void *item)
{
    (void)item;
    struct reload *reload = context;
    if (!reload->done)
        return;
    if (reload->succeeded)
        adopt(reload->config, &reload->fresh);
    else
        log_write(LOG_ERR, "the old settings stay: %s", reload->error.text);
    reload->done(reload->context, reload->succeeded);
    reload->busy = false;
    if (reload->again)
        begin(&reload->signal, SIGHUP);
}

struct reload *reload_open(uv_loop_t *loop, struct config *config, const struct config_flags *flags,
                           reload_begun *begun, reload_done *done, void *context)
{
    struct reload *reload = memory_new(struct reload);
    reload->pool = pool_open(loop, "epochd-reload", 1, read_settings, finish, reload);
    reload->config = config;
    reload->flags = flags;
    reload->begun = begun;
    reload->done = done;
    reload->context = context;
    uv_signal_init(loop, &reload->signal);
    reload->signal.data = reload;
    uv_signal_start(&reload->signal, begin, SIGHUP);
    return reload;
}

void reload_close(struct reload *reload)
{
    reload->done = NULL;
    pool_close(reload->pool);
    uv_close((uv_handle_t *)&reload->signal, loop_free_owner);
    /* libuv has put back the default, which would end a stop before its time. */
    signal(SIGHUP, SIG_IGN);
}

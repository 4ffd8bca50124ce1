#include "daemon/net/versions.h"

#include <pthread.h>
#include <search.h>
#include <string.h>

#include "daemon/base/memory.h"
#include "daemon/io/log.h"

static int compare_lines(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Takes over the line. Only holders of the cluster key get here, so the lines are few. */
static void log_once(char *line)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *logged_lines;
    pthread_mutex_lock(&lock);
    bool is_new = *(char **)memory_require(tsearch(line, &logged_lines, compare_lines)) == line;
    pthread_mutex_unlock(&lock);
    if (is_new)
        log_write(LOG_WARNING, "%s", line);
    else
        free(line);
}

bool versions_check(const struct tls *tls, const char *direction, const char *address,
                    struct error *error)
{
    if (tls_check_versions(tls, "it", "this node", error))
        return true;
    log_once(memory_format("refused a connection %s %s: %s", direction, address, error->text));
    return false;
}

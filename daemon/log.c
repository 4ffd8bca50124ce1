#include "daemon/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proto/text.h"

static int threshold = LOG_INFO;
static bool to_journal;

/* The variable alone may have been inherited from a service that redirected our stderr. */
static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    char ours[64];
    text_format(ours, sizeof ours, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, ours) == 0;
}

void log_set_up(int least_important)
{
    threshold = least_important;
    to_journal = stderr_is_journal();
}

static const char *label_of(int priority)
{
    if (priority <= LOG_ERR)
        return "error: ";
    return priority == LOG_WARNING ? "warning: " : "";
}

void log_write(int priority, const char *format, ...)
{
    if (priority > threshold)
        return;
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_clean(text);

    if (to_journal) {
        fprintf(stderr, "<%d>%s\n", priority, text);
        return;
    }
    char stamp[32];
    time_t now = time(NULL);
    struct tm utc;
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &utc));
    fprintf(stderr, "%s %s%s\n", stamp, label_of(priority), text);
}

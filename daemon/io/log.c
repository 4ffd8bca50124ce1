#include "daemon/io/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"
#include "daemon/model/event.h"

enum {
    /* A job's name and a few errors. Longer lines are cut. */
    LINE_BYTES = 4096,
    /* The message, its priority and the four of a subject. */
    JOURNAL_FIELDS = 6,
};

struct entry {
    struct iovec fields[JOURNAL_FIELDS];
    int count;
};

static atomic_int threshold = LOG_INFO;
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

void log_set_up(void)
{
    to_journal = stderr_is_journal();
}

void log_set_level(int least_important)
{
    threshold = least_important;
}

static void add_field(struct entry *entry, char *field)
{
    text_clean(field);
    entry->fields[entry->count++] = (struct iovec){field, strlen(field)};
}

static void send_to_journal(int priority, const struct subject *subject, const char *text)
{
    struct entry entry = {0};
    add_field(&entry, memory_format("MESSAGE=%s", text));
    add_field(&entry, memory_format("PRIORITY=%d", priority));
    if (subject->job) {
        add_field(&entry, memory_format("EPOCHD_JOB=%s", subject->job));
        add_field(&entry, memory_format("EPOCHD_UID=%" PRIu32, subject->uid));
        if (subject->attempt)
            add_field(&entry, memory_format("EPOCHD_ATTEMPT=%" PRIu64, subject->attempt));
        if (subject->has_rank)
            add_field(&entry, memory_format("EPOCHD_RANK=%" PRIu32, subject->rank));
    }
    /* The macro of this name would add this file and line to every entry. */
    (sd_journal_sendv)(entry.fields, entry.count);
    for (int i = 0; i < entry.count; i++)
        free(entry.fields[i].iov_base);
}

static const char *label_of(int priority)
{
    if (priority <= LOG_ERR)
        return "error: ";
    return priority == LOG_WARNING ? "warning: " : "";
}

static void send_to_stderr(int priority, const char *text)
{
    char line[LINE_BYTES];
    text_copy(line, sizeof line, text);
    text_clean(line);
    char stamp[32];
    time_t now = time(NULL);
    struct tm utc;
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &utc));
    fprintf(stderr, "%s %s%s\n", stamp, label_of(priority), line);
}

void log_about(int priority, const struct subject *subject, const char *text)
{
    if (priority > threshold)
        return;
    if (to_journal)
        send_to_journal(priority, subject, text);
    else
        send_to_stderr(priority, text);
}

void log_write(int priority, const char *format, ...)
{
    char text[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    log_about(priority, &(struct subject){0}, text);
}

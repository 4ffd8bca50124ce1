#include "client/cli/json/timestamp.h"

#include <string.h>

#include "common/clock.h"
#include "common/scope.h"

#define TIME_FORMAT "%FT%TZ"

json_t *timestamp_or_null(bool present, int64_t unix_ms)
{
    time_t seconds = unix_ms / 1000;
    struct tm utc;
    char text[64];
    if (!present || !gmtime_r(&seconds, &utc))
        return json_null();
    strftime(text, sizeof text, TIME_FORMAT, &utc);
    return json_string(text);
}

bool timestamp_read_typed(const char *text, time_t *seconds)
{
    static const char *const formats[] = {"%FT%T", "%F %T", "%FT%R", "%F %R", "%F"};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct tm typed = {.tm_isdst = -1};
        const char *rest = strptime(text, formats[i], &typed);
        if (rest && (!*rest || strcmp(rest, "Z") == 0)) {
            /* These turn a day that the month lacks into one of the next. */
            int month = typed.tm_mon;
            *seconds = *rest ? timegm(&typed) : mktime(&typed);
            return typed.tm_mon == month;
        }
    }
    return false;
}

time_t timestamp_now(void)
{
    return clock_read_ms(CLOCK_REALTIME) / 1000;
}

time_t timestamp_parse(const json_t *value)
{
    struct tm utc = {0};
    const char *text = json_string_value(value);
    return text && strptime(text, TIME_FORMAT, &utc) ? timegm(&utc) : 0;
}

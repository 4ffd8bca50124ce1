#include "client/cli/json/timestamp.h"

#include "common/clock.h"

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

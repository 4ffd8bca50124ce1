#include "client/cli/views/format.h"

#include <string.h>
#include <time.h>

#include "client/cli/json/field.h"
#include "client/cli/json/timestamp.h"
#include "common/scope.h"

enum {
    /* Of a list or of metrics. --json has them all. */
    MAX_ITEMS = 8,
};

static struct cell format_scalar(const json_t *value, const char *otherwise)
{
    if (json_is_integer(value))
        return cell_of(STYLE_PLAIN, "%lld", json_integer_value(value));
    if (json_is_real(value))
        return cell_of(STYLE_PLAIN, "%.6g", json_real_value(value));
    return cell_of(STYLE_PLAIN, "%s",
                   json_is_string(value) ? json_string_value(value)
                   : json_is_true(value) ? "yes"
                                         : otherwise);
}

struct cell format_plain(const json_t *value)
{
    struct cell cell = format_scalar(value, "");
    for (size_t i = 0; i < json_array_size(value) && i < MAX_ITEMS; i++)
        cell_join(&cell, ",", format_scalar(json_array_get(value, i), "-"));
    size_t shown = 0;
    const char *key;
    json_t *item;
    json_object_foreach ((json_t *)value, key, item)
        if (shown++ < MAX_ITEMS)
            cell_join(&cell, " ",
                      cell_of(STYLE_PLAIN, "%s=%s", key, format_scalar(item, "-").text));
    size_t count = json_array_size(value) + json_object_size(value);
    if (count > MAX_ITEMS)
        cell_append(&cell, " and %zu more", count - MAX_ITEMS);
    return cell;
}

struct cell format_if_any(const json_t *count)
{
    return format_plain(json_integer_value(count) ? count : NULL);
}

struct cell format_epoch(const json_t *value)
{
    return format_plain(json_integer_value(value) < 0 ? NULL : value);
}

struct cell format_size(const json_t *value)
{
    return json_is_integer(value) ? cell_of_size(json_integer_value(value)) : cell_empty();
}

struct cell format_duration(const json_t *value)
{
    return json_is_integer(value) ? cell_of_seconds(json_integer_value(value)) : cell_empty();
}

struct cell format_age(const json_t *value)
{
    if (!json_is_string(value))
        return cell_empty();
    return cell_of(STYLE_PLAIN, "%s ago",
                   cell_of_seconds(timestamp_now() - timestamp_parse(value)).text);
}

struct cell format_local_time(const json_t *value)
{
    struct cell cell = cell_empty();
    struct tm local;
    if (localtime_r(&(time_t){timestamp_parse(value)}, &local))
        strftime(cell.text, sizeof cell.text, "%F %T", &local);
    return cell;
}

struct cell format_state(const json_t *value)
{
    static const struct {
        const char *state;
        enum style style;
    } styles[] = {
        {"stopped", STYLE_FAINT},  {"finished", STYLE_FAINT}, {"rejected", STYLE_WARNING},
        {"absent", STYLE_WARNING}, {"left", STYLE_WARNING},   {"away", STYLE_WARNING},
        {"stalled", STYLE_BAD},    {"silent", STYLE_BAD},     {"died", STYLE_BAD},
        {"down", STYLE_BAD},       {"damaged", STYLE_BAD},    {"unknown", STYLE_WARNING},
    };
    struct cell cell = format_plain(value);
    for (size_t i = 0; i < COUNT_OF(styles); i++)
        if (strcmp(cell.text, styles[i].state) == 0)
            cell.style = styles[i].style;
    return cell;
}

struct cell format_owner(const json_t *object)
{
    return format_plain(json_object_get(object, *text_of(object, "user") ? "user" : "uid"));
}

struct cell format_checkpoint(const json_t *checkpoint)
{
    struct cell cell = cell_of(STYLE_PLAIN, "checkpoint %lld (epoch %lld",
                               number_of(checkpoint, "id"), number_of(checkpoint, "epoch"));
    if (has_value(checkpoint, "step"))
        cell_append(&cell, ", step %lld", number_of(checkpoint, "step"));
    cell_append(&cell, ")");
    return cell;
}

#include "client/lib/paths/path_template.h"

#include <math.h>
#include <string.h>

#include "client/lib/paths/number_format.h"
#include "common/scope.h"
#include "common/text.h"

/* Beyond this a double no longer holds every whole number. */
#define MAX_EXACT_INTEGER 0x1p53

enum {
    /* An error quotes this much of a template, which leaves room for the cause. */
    QUOTED_BYTES = 400
};

static const epochd_metric *find(const epochd_metric *metrics, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (metrics[i].name && strcmp(metrics[i].name, key) == 0)
            return &metrics[i];
    return NULL;
}

static void list_keys(char *text, size_t size, const epochd_metric *metrics, size_t count)
{
    for (size_t i = 0; i < count; i++)
        text_append(text, size, ", %s", metrics[i].name ? metrics[i].name : "");
}

static bool look_up(const epochd_output_options *values, const char *key, struct number *number,
                    struct error *error)
{
    const epochd_metric *integer = find(values->integers, values->integer_count, key);
    const epochd_metric *real = find(values->metrics, values->metric_count, key);
    bool has_epoch = values->epoch != EPOCHD_UNSET;
    bool has_step = values->step != EPOCHD_UNSET;
    if (has_epoch && strcmp(key, "epoch") == 0) {
        *number = (struct number){.is_integer = true, .integer = values->epoch + 1};
    } else if (has_step && strcmp(key, "step") == 0) {
        *number = (struct number){.is_integer = true, .integer = values->step};
    } else if (integer && fabs(integer->value) <= MAX_EXACT_INTEGER) {
        *number = (struct number){.is_integer = true, .integer = (int64_t)integer->value};
    } else if (integer || real) {
        *number = (struct number){.real = (integer ? integer : real)->value};
    } else {
        char keys[LIMIT_TEXT_BYTES];
        text_format(keys, sizeof keys, "%s%s", has_epoch ? ", epoch" : "",
                    has_step ? ", step" : "");
        list_keys(keys, sizeof keys, values->integers, values->integer_count);
        list_keys(keys, sizeof keys, values->metrics, values->metric_count);
        return fail(error, ERROR_INVALID, "there is no key \"%s\"; this call gives %s", key,
                    keys[0] ? keys + 2 : "none");
    }
    return true;
}

/* Moves past the field. */
static bool fill_field(const char **at, const epochd_output_options *values,
                       struct number_text *text, struct error *error)
{
    size_t length = strcspn(*at + 1, "{}");
    if (**at != '{' || (*at)[1 + length] != '}')
        return fail(error, ERROR_INVALID,
                    "its braces do not pair up; for a brace itself, write two");
    scoped_memory char *key = strndup(*at + 1, length);
    if (!key)
        return fail_memory(error);
    *at += length + 2;

    /* A key may have colons of its own. A format has none, unless as its fill. */
    bool is_all_key = find(values->metrics, values->metric_count, key) ||
                      find(values->integers, values->integer_count, key);
    char *colon = is_all_key ? NULL : strrchr(key, ':');
    if (colon && colon > key && colon[-1] == ':')
        colon--;
    if (colon)
        *colon = '\0';
    struct number number;
    return look_up(values, key, &number, error) &&
           (number_format(number, colon ? colon + 1 : "", text, error) ||
            fail(error, error->code, "in the field \"%s\", %s", key, error->text));
}

static bool fill(const char *at, const epochd_output_options *values,
                 struct filled_template *filled, struct error *error)
{
    size_t length = 0;
    filled->path[0] = '\0';
    filled->fixed_length = SIZE_MAX;
    while (*at) {
        struct number_text piece;
        bool is_brace = *at == '{' || *at == '}';
        if (!is_brace || at[1] == at[0]) {
            text_format(piece.text, sizeof piece.text, "%c", *at);
            at += 1 + is_brace;
        } else if (!fill_field(&at, values, &piece, error)) {
            return false;
        } else if (filled->fixed_length > length) {
            filled->fixed_length = length;
        }
        if (length + strlen(piece.text) >= sizeof filled->path)
            return fail(error, ERROR_INVALID, "the path would be over %d bytes long", PATH_MAX - 1);
        length = (size_t)(stpcpy(filled->path + length, piece.text) - filled->path);
    }
    if (filled->fixed_length > length)
        filled->fixed_length = length;
    return true;
}

bool template_fill(const char *template, const epochd_output_options *values,
                   struct filled_template *filled, struct error *error)
{
    if (fill(template, values, filled, error))
        return true;
    char quoted[QUOTED_BYTES + 1];
    text_copy(quoted, sizeof quoted, template);
    return fail(error, error->code, "cannot use the template \"%s\": %s", quoted, error->text);
}

#include "client/cli/formats/python_json.h"

#include <string.h>

#include "common/text.h"

#define BLANKS " \t\r\n"
#define LARGEST_EXACT_COUNT 0x1p53

/* The next character outside a string, or NULL if the text ends within one. */
static char *skip_strings(char *at)
{
    while (*at == '"') {
        for (at++; *at && *at != '"'; at++)
            at += at[0] == '\\' && at[1];
        if (!*at++)
            return NULL;
    }
    return at;
}

static char *skip_preamble(char *text)
{
    text += text_skip_bom(text) - text;
    return text + strspn(text, BLANKS);
}

bool python_json_is_truncated(const struct input *input)
{
    scoped_memory char *text = input_load(input, 0, input->size);
    char *at = text ? skip_preamble(text) : NULL;
    /* In UTF-16, a NUL follows the first character. */
    if (!at || (*at != '{' && *at != '[') || (input->size > 1 && !text[1]))
        return false;
    int64_t depth = 0;
    for (; (at = skip_strings(at)) && *at; at++)
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    return depth > 0;
}

static void replace_non_finite(char *at)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (; (at = skip_strings(at)) && *at; at++)
        for (size_t i = 0; i < COUNT_OF(words); i++)
            if (strncmp(at, words[i], strlen(words[i])) == 0) {
                memset(at, ' ', strlen(words[i]));
                at[0] = '[';
                at[1] = ']';
            }
}

json_t *python_json_read(const char *directory, const char *name, json_error_t *problem)
{
    scoped_input input = input_open(directory, name);
    scoped_memory char *text = input_load(&input, 0, input.size);
    if (!text || !strchr(text, '{'))
        return NULL;
    replace_non_finite(text);
    return json_loads(skip_preamble(text), JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, problem);
}

int64_t python_json_count(const json_t *object, const char *key)
{
    const json_t *field = json_object_get(object, key);
    double number = json_is_number(field) ? json_number_value(field) : -1;
    bool is_in_range = number >= 0 && number <= LARGEST_EXACT_COUNT;
    return is_in_range && (double)(int64_t)number == number ? (int64_t)number : -1;
}

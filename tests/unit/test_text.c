#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"
#include "tests/unit/unit.h"

static const struct {
    const char *text, *complaint, *cleaned;
} not_text[] = {
    {"a\nb", "control character at byte 1", "a?b"},
    {"\x1b[2J", "control character at byte 0", "?[2J"},
    {"é\xc2\x9b", "control character at byte 2", "é??"},
    {"a\xff", "not valid UTF-8", "a?"},
    {"\xed\xa0\x80", "not valid UTF-8", "???"},
    {"\xc0\xaf", "not valid UTF-8", "??"},
    {"\xf4\x90\x80\x80", "not valid UTF-8", "????"},
    {"é\xff日", "not valid UTF-8", "é?日"},
    {"\xe6\x97é\x7f", "not valid UTF-8", "??é?"},
};

TEST_EACH(what_is_not_text_is_refused_or_cleaned, COUNT_OF(not_text))
{
    struct error error;
    assert_fails(rules_check_text(not_text[_i].text, 8, "it", &error), ERROR_INVALID,
                 not_text[_i].complaint);
    error_set(&error, ERROR_INVALID, "%s", not_text[_i].text);
    ck_assert_str_eq(error.text, not_text[_i].cleaned);
}

TEST(text_is_cut_between_characters)
{
    /* By the size of the buffer. The characters have one, two, three and four bytes. */
    const char *const cuts[] = {"",     "a",    "a",    "aé",   "aé",   "aé",
                                "aé日", "aé日", "aé日", "aé日", "aé日😀"};
    for (size_t size = 1; size <= COUNT_OF(cuts); size++) {
        char text[COUNT_OF(cuts)];
        text_copy(text, size, "aé日😀z");
        ck_assert_str_eq(text, cuts[size - 1]);
        text_copy(text, size, "a");
        text_append(text, size, "é%s", "日😀z");
        ck_assert_str_eq(text, cuts[size - 1]);
    }
}

/* A path need not be UTF-8. */
TEST(what_fits_is_copied_as_it_is)
{
    char text[4];
    text_copy(text, sizeof text, "a\xe6\x97");
    ck_assert_str_eq(text, "a\xe6\x97");
}

TEST_EACH(a_long_error_stays_readable, 3)
{
    char name[2 * LIMIT_TEXT_BYTES];
    text_format(name, sizeof name, "%.*s", _i, "ab");
    for (size_t i = 0; i < LIMIT_TEXT_BYTES / 2; i++)
        text_append(name, sizeof name, "日");
    struct error error;
    error_set(&error, ERROR_INVALID, "%s", name);
    ck_assert_uint_ge(strlen(error.text), LIMIT_TEXT_BYTES - 2);
    ck_assert(text_is_utf8(error.text) && text_after(error.text, name));
    error_set_system(&error, ENOSPC, "%s", name);
    ck_assert(strstr(error.text, "日: No space left on device"));
}

TEST(limits_count_bytes)
{
    struct error error;
    assert_succeeds(rules_check_text("éé", 4, "it", &error));
    assert_fails(rules_check_text("éé", 3, "it", &error), ERROR_INVALID, "the limit is 3");
}

TEST(numbers_are_whole_and_in_range)
{
    uint64_t number;
    ck_assert(text_to_number(" 42\r\n", 42, &number) && number == 42);
    const char *const refused[] = {"", "43", "-1", "+1", "1.0", "1 2", "0x1"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        ck_assert_msg(!text_to_number(refused[i], 42, &number), "%s", refused[i]);
    ck_assert(!text_to_number("18446744073709551616", UINT64_MAX, &number));
}

TEST(an_error_can_be_wrapped_in_more_words)
{
    struct error error;
    error_set_system(&error, ENOSPC, "cannot write");
    error_set(&error, error.code, "on node a, %s", error.text);
    ck_assert_int_eq(error.code, ERROR_NO_SPACE);
    ck_assert_str_eq(error.text, "on node a, cannot write: No space left on device");
}

TEST(an_unknown_code_from_a_newer_peer_is_still_an_error)
{
    struct error error;
    error_set_received(&error, 999, "novel");
    ck_assert_int_eq(error.code, ERROR_UNAVAILABLE);
}

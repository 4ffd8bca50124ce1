#include <fcntl.h>

#include "client/lib/tensors/safetensors_read.h"
#include "client/lib/tensors/safetensors_write.h"
#include "client/lib/tensors/uncached_copy.h"
#include "common/io.h"
#include "common/scope.h"
#include "tests/unit/unit.h"

TEST(an_uncached_copy_is_exact_at_every_alignment)
{
    static uint8_t from[2048];
    static uint8_t to[sizeof from + 128];
    static uint8_t expected[sizeof to];
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(i % 251 + 1);
    for (size_t offset = 0; offset < 64; offset++) {
        for (size_t size = 0; size < sizeof from; size += 31) {
            memset(to, 0, sizeof to);
            memset(expected, 0, sizeof expected);
            uncached_copy(to + offset, from + 1, size);
            memcpy(expected + offset, from + 1, size);
            ck_assert_mem_eq(to, expected, sizeof to);
        }
    }
}

TEST(a_layout_is_a_safetensors_file_with_wide_types_first)
{
    struct error error;
    uint8_t flag = 1;
    uint32_t number = 0x02020202;
    const epochd_tensor tensors[] = {{"a", EPOCHD_U8, 0, NULL, &flag},
                                     {"b", EPOCHD_U32, 1, (uint64_t[]){1}, &number}};
    SCOPED(safetensors_layout_clear) struct safetensors_layout layout;
    struct safetensors_header header = {0};
    assert_succeeds(safetensors_plan(&layout, tensors, COUNT_OF(tensors), &header, &error));
    char file[256] = "";
    ck_assert_uint_eq(layout.bytes, 128 + 5);
    safetensors_copy(&layout, (uint8_t *)file, 1);
    free(header.text);
    ck_assert_mem_eq(file, "\x78\0\0\0\0\0\0\0{", 9);
    ck_assert(strstr(file + 8, "\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[4,5]}"));
    ck_assert_mem_eq(file + 128, "\2\2\2\2\1", 5);
}

TEST(two_tensors_cannot_share_a_name)
{
    struct error error;
    uint8_t value = 0;
    const epochd_tensor twins[] = {{"a", EPOCHD_U8, 0, NULL, &value},
                                   {"a", EPOCHD_U8, 0, NULL, &value}};
    SCOPED(safetensors_layout_clear) struct safetensors_layout layout;
    assert_fails(
        safetensors_plan(&layout, twins, COUNT_OF(twins), &(struct safetensors_header){0}, &error),
        ERROR_INVALID, "is taken");
}

#define HEADER(dtype, shape, offsets)                                                              \
    "{\"a\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}}"

static const struct {
    const char *header, *complaint;
} bad_files[] = {
    {"[]", "not a JSON object"},
    {HEADER("F3", "[]", "[0,4]"), "no known dtype"},
    {HEADER("U8", "[-1]", "[0,4]"), "bad shape"},
    {HEADER("U8", "[4]", "[0]"), "bad offsets"},
    {HEADER("U8", "[3]", "[0,4]"), "does not fit"},
    {HEADER("U8", "[4]", "[1,5]"), "does not fit"},
    {HEADER("U64", "[4294967296,4294967296]", "[0,0]"), "over the limit"},
};

TEST_EACH(a_header_that_does_not_match_its_file_is_refused, COUNT_OF(bad_files))
{
    struct error error;
    const char *header = bad_files[_i].header;
    uint64_t length = htole64(strlen(header));
    scoped_fd fd = creat("file", 0600);
    ck_assert(io_write_all(fd, &length, sizeof length) &&
              io_write_all(fd, header, strlen(header)) && io_write_all(fd, "data", 4));
    assert_fails(safetensors_open("file", &error), ERROR_INVALID, bad_files[_i].complaint);
}

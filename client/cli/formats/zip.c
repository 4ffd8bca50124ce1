/* The offsets are those of PKWARE's APPNOTE, sections 4.3.7 to 4.3.16 and 4.5.3. */
#include "client/cli/formats/zip.h"

#include <string.h>

#include "client/cli/json/field.h"

#define LOCAL_MAGIC "PK\3\4"
#define MEMBER_MAGIC "PK\1\2"
#define END_MAGIC "PK\5\6"
#define LOCATOR_MAGIC "PK\6\7"

enum {
    MAGIC_BYTES = 4,
    LOCAL_BYTES = 30,
    MEMBER_BYTES = 46,
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    LONGEST_COMMENT_BYTES = UINT16_MAX,
    ZIP64_FIELD = 1,
};

struct directory {
    uint64_t offset, size;
};

bool zip_has_magic(const struct input *input)
{
    return input_has_magic(input, 0, LOCAL_MAGIC);
}

static struct directory read_end_record(const struct input *input, uint64_t end)
{
    if (!input_has_magic(input, end - LOCATOR_BYTES, LOCATOR_MAGIC))
        return (struct directory){input_number(input, end + 16, 4),
                                  input_number(input, end + 12, 4)};
    uint64_t end64 = input_number(input, end - LOCATOR_BYTES + 8, 8);
    return (struct directory){input_number(input, end64 + 48, 8),
                              input_number(input, end64 + 40, 8)};
}

/* The end of an archive within this one points elsewhere, and is skipped. */
static bool find_directory(const struct input *input, struct directory *directory)
{
    uint64_t size = END_BYTES + LONGEST_COMMENT_BYTES;
    size = input->size < size ? input->size : size;
    scoped_memory uint8_t *tail = input_load(input, input->size - size, size);
    for (uint64_t back = END_BYTES; tail && back <= size; back++) {
        if (memcmp(tail + size - back, END_MAGIC, MAGIC_BYTES) != 0)
            continue;
        *directory = read_end_record(input, input->size - back);
        if (input_has_magic(input, directory->offset, MEMBER_MAGIC))
            return true;
    }
    return false;
}

/* Each number that is too large for its place follows in an extra field. */
static void read_zip64_numbers(const uint8_t *extra, size_t size, uint64_t numbers[3])
{
    size_t at = 0;
    while (at + 4 <= size && input_decode(extra + at, 2) != ZIP64_FIELD)
        at += 4 + input_decode(extra + at + 2, 2);
    at += 4;
    for (size_t i = 0; i < 3 && at + 8 <= size; i++)
        if (numbers[i] == UINT32_MAX) {
            numbers[i] = input_decode(extra + at, 8);
            at += 8;
        }
}

json_t *zip_list(const struct input *input)
{
    struct directory directory;
    if (!zip_has_magic(input) || !find_directory(input, &directory))
        return NULL;
    json_t *members = json_object();
    scoped_memory uint8_t *bytes = input_load(input, directory.offset, directory.size);
    for (uint64_t at = 0; bytes && at + MEMBER_BYTES <= directory.size;) {
        const uint8_t *member = bytes + at;
        size_t name_size = input_decode(member + 28, 2);
        size_t extra_size = input_decode(member + 30, 2);
        at += MEMBER_BYTES + name_size + extra_size + input_decode(member + 32, 2);
        if (at > directory.size)
            break;
        uint64_t numbers[] = {input_decode(member + 24, 4), input_decode(member + 20, 4),
                              input_decode(member + 42, 4)};
        read_zip64_numbers(member + MEMBER_BYTES + name_size, extra_size, numbers);
        scoped_memory char *name = strndup((const char *)member + MEMBER_BYTES, name_size);
        json_object_set_new_nocheck(
            members, name,
            json_pack("{s:b, s:I, s:I}", "stored", input_decode(member + 10, 2) == 0, "size",
                      (json_int_t)numbers[0], "offset", (json_int_t)numbers[2]));
    }
    return members;
}

void *zip_load(const struct input *input, const json_t *member, uint64_t *size)
{
    uint64_t local = (uint64_t)number_of(member, "offset");
    if (!is_true(member, "stored") || !input_has_magic(input, local, LOCAL_MAGIC))
        return NULL;
    uint64_t names_size = input_number(input, local + 26, 2) + input_number(input, local + 28, 2);
    *size = (uint64_t)number_of(member, "size");
    return input_load(input, local + LOCAL_BYTES + names_size, *size);
}

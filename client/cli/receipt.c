#include "client/cli/receipt.h"

#include <fcntl.h>
#include <string.h>

#include "client/cli/entry.h"
#include "client/cli/field.h"
#include "client/cli/position.h"
#include "client/cli/tree.h"
#include "client/lib/files.h"
#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"

enum {
    RECEIPT_FORMAT = 1
};

bool receipt_write(const char *directory, const json_t *contents, json_t *files,
                   struct error *error)
{
    json_auto_t *receipt = json_pack("{s:i}", "format", RECEIPT_FORMAT);
    json_object_update(receipt, (json_t *)contents);
    json_object_set(receipt, "files", files);
    char path[PATH_MAX];
    scoped_fd fd = files_join(path, directory, RECEIPT_NAME)
                       ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                       : -1;
    size_t size = json_dumpb(receipt, NULL, 0, JSON_INDENT(1));
    scoped_memory char *text = fd < 0 ? NULL : malloc(size);
    return (text && json_dumpb(receipt, text, size, JSON_INDENT(1)) == size &&
            io_write_all(fd, text, size)) ||
           fail_errno(error, "cannot write " RECEIPT_NAME);
}

bool receipt_is_in(const char *directory)
{
    return tree_has(directory, RECEIPT_NAME);
}

static bool check_fields(json_t *receipt, struct error *error)
{
    if (number_of(receipt, "format") > RECEIPT_FORMAT)
        return fail(error, ERROR_INVALID,
                    "it has format %lld, and this epochctl knows up to %d; upgrade it",
                    number_of(receipt, "format"), RECEIPT_FORMAT);
    json_error_t problem;
    json_int_t number;
    const json_t *step;
    if (json_unpack_ex(receipt, &problem, 0, "{s:I, s:I, s:I, s:o, s:{}, s:{}}", "format", &number,
                       "epoch", &number, "world_size", &number, "step", &step, "metrics",
                       "files") < 0)
        return fail(error, ERROR_INVALID, "%s", problem.text);
    return (json_is_integer(step) && json_integer_value(step) >= 0) || json_is_null(step) ||
           fail(error, ERROR_INVALID, "its step is not a number from 0 up");
}

static json_t *read_receipt(const char *directory, struct error *error)
{
    char path[PATH_MAX];
    size_t size;
    files_join(path, directory, RECEIPT_NAME);
    scoped_memory char *text = files_read(path, LIMIT_RECEIPT_BYTES, &size, error);
    if (!text)
        return NULL;
    json_error_t problem;
    const char *start = text_skip_bom(text);
    json_auto_t *receipt =
        json_loadb(start, size - (size_t)(start - text), JSON_REJECT_DUPLICATES, &problem);
    if (!receipt)
        error_set(error, ERROR_INVALID, "on line %d, %s", problem.line, problem.text);
    else if (check_fields(receipt, error))
        return json_incref(receipt);
    error_set(error, error->code, "cannot use %s: %s", path, error->text);
    return NULL;
}

json_t *receipt_entry(const char *directory, const char *name, struct error *error)
{
    json_auto_t *entry = entry_new(directory, name, LAYOUT_EXPORT);
    json_t *receipt = read_receipt(text_of(entry, "path"), error);
    if (!receipt)
        return NULL;
    json_object_set_new(entry, "receipt", receipt);
    position_set(entry, number_of(receipt, "epoch"),
                 has_value(receipt, "step") ? number_of(receipt, "step") : -1);
    entry_add_file(entry, text_of(entry, "path"), "");

    json_t *sizes = json_object_get(entry, "sizes");
    json_object_del(sizes, RECEIPT_NAME);
    const char *file;
    json_t *listed;
    json_object_foreach (json_object_get(receipt, "files"), file, listed)
        if (!json_equal(json_object_get(sizes, file), json_object_get(listed, "bytes")))
            entry_set_problem(entry, "%s is missing, or has another size", file);
    return json_incref(entry);
}

bool receipt_check_copy(const json_t *receipt, const json_t *copied, struct error *error)
{
    const char *file;
    json_t *listed;
    json_object_foreach (json_object_get(receipt, "files"), file, listed)
        if (strcmp(text_of(listed, "xxh128"), text_of(json_object_get(copied, file), "xxh128")) !=
            0)
            return fail(error, ERROR_LOST,
                        "%s has changed since it was exported; if that "
                        "is meant, remove " RECEIPT_NAME,
                        file);
    return true;
}

#include "client/cli/formats/truncation.h"

#include <string.h>

#include "client/cli/files/filename.h"
#include "client/cli/formats/input.h"
#include "client/cli/formats/pickle.h"
#include "client/cli/formats/python_json.h"
#include "client/cli/formats/pytorch.h"
#include "client/cli/formats/zip.h"
#include "client/lib/base/files.h"
#include "common/scope.h"

#define HDF5_MAGIC "\x89HDF\r\n\x1a\n"
#define OCDBT_MAGIC "\x0c\xdb"

#define JSON_NAMES "*.json|_METADATA|_CHECKPOINT_METADATA|_sharding"
#define PICKLE_NAMES "*.pkl|*.pickle|*.metadata"
#define NEVER_EMPTY_NAMES                                                                          \
    JSON_NAMES "|" PICKLE_NAMES "|" WEIGHT_FILE_PATTERNS "|*.ocdbt|saved_model.pb"

static enum truncation truncated_if(bool is_truncated)
{
    return is_truncated ? TRUNCATION_FOUND : TRUNCATION_NONE;
}

static bool lacks_keras_weights(const json_t *members)
{
    return json_object_get(members, "metadata.json") &&
           !json_object_get(members, "model.weights.h5") &&
           !json_object_get(members, "model.weights.npz");
}

static enum truncation check_zip(const struct input *input, const char *name)
{
    json_auto_t *members = zip_list(input);
    return truncated_if(!members || pytorch_lacks_storages(input, members) ||
                        (filename_matches(name, "*.keras") && lacks_keras_weights(members)));
}

/* The superblock says where the file ends, but may lag while the file is open for writing. */
static enum truncation check_hdf5(const struct input *input)
{
    uint64_t version = input_number(input, 8, 1);
    bool is_old = version < 2;
    size_t address_bytes = input_number(input, is_old ? 13 : 9, 1);
    bool is_open = input_number(input, is_old ? 20 : 11, 1) & 1;
    uint64_t end_at = (is_old ? 24 + 4 * version : 12) + 2 * address_bytes;
    uint64_t end = input_number(input, end_at, address_bytes);
    return truncated_if(input->size <= end_at + address_bytes || input->size < end ||
                        (is_open && input->size != end));
}

static enum truncation check_safetensors(const struct input *input)
{
    const uint64_t start = sizeof(uint64_t);
    uint64_t length = input_number(input, 0, start);
    if (!input_has_magic(input, start, "{") || length > LIMIT_TENSOR_HEADER_BYTES)
        return TRUNCATION_UNKNOWN;
    if (start + length > input->size)
        return TRUNCATION_FOUND;
    scoped_memory char *text = input_load(input, start, length);
    json_auto_t *header = text ? json_loads(text, 0, NULL) : NULL;
    const char *name;
    json_t *tensor;
    json_object_foreach (header, name, tensor) {
        const json_t *end = json_array_get(json_object_get(tensor, "data_offsets"), 1);
        if ((uint64_t)json_integer_value(end) > input->size - start - length)
            return TRUNCATION_FOUND;
    }
    return header ? TRUNCATION_NONE : TRUNCATION_UNKNOWN;
}

/* Some tools put raw data within a pickle, which then seems to run on. */
static enum truncation check_pickle(const struct input *input)
{
    if (input_has_magic(input, input->size - 1, "."))
        return TRUNCATION_UNKNOWN;
    scoped_pickle pickle = pickle_read(input);
    return pickle.is_truncated ? TRUNCATION_FOUND : TRUNCATION_UNKNOWN;
}

enum truncation truncation_check(const char *directory, const char *name)
{
    scoped_input input = input_open(directory, name);
    const char *base = files_name(name);
    /* DCP's data is a sequence of archives, and is checked against its metadata instead. */
    if (input.fd < 0 || filename_matches(base, "*.distcp"))
        return TRUNCATION_UNKNOWN;
    if (input.size == 0)
        return filename_matches(base, NEVER_EMPTY_NAMES) ? TRUNCATION_FOUND : TRUNCATION_UNKNOWN;
    if (zip_has_magic(&input))
        return check_zip(&input, base);
    if (input_has_magic(&input, 0, HDF5_MAGIC))
        return check_hdf5(&input);
    if (filename_matches(base, "*.safetensors"))
        return check_safetensors(&input);
    if (filename_matches(base, JSON_NAMES))
        return python_json_is_truncated(&input) ? TRUNCATION_FOUND : TRUNCATION_UNKNOWN;
    if (filename_matches(base, PICKLE_NAMES))
        return check_pickle(&input);
    /* Orbax's manifests and tree nodes have their length after four bytes of magic. */
    if (filename_matches(name, "*.ocdbt|*/d/*") && input_has_magic(&input, 0, OCDBT_MAGIC) &&
        (input_has_magic(&input, 2, "\x3a\x2a") || input_has_magic(&input, 2, "\x20\xde")))
        return truncated_if(input.size < 12 || input.size < input_number(&input, 4, 8));
    return TRUNCATION_UNKNOWN;
}

#include "daemon/catalog/etcd_json.h"

#include <openssl/evp.h>
#include <string.h>

#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"

json_t *etcd_encode(const void *data, size_t size)
{
    scoped_memory char *text = memory_zeroed((size + 2) / 3 * 4 + 1, 1);
    EVP_EncodeBlock((uint8_t *)text, data, (int)size);
    return json_string(text);
}

struct blob etcd_decode(const json_t *value)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    size_t length = strlen(text);
    struct blob blob = {memory_zeroed(length + 1, 1), 0};
    int padded = EVP_DecodeBlock(blob.data, (const uint8_t *)text, (int)length);
    /* OpenSSL counts the padding as data, and takes it in any place. */
    if (padded > 0 && length >= 2)
        blob.size = (size_t)padded - (text[length - 1] == '=') - (text[length - 2] == '=');
    return blob;
}

/* 64-bit numbers are strings, and zero is left out. The revision after one must fit too. */
int64_t etcd_number_at(const json_t *object, const char *name)
{
    const char *digits = json_string_value(json_object_get(object, name));
    uint64_t number;
    return digits && text_to_number(digits, INT64_MAX - 1, &number) ? (int64_t)number : 0;
}

int64_t etcd_revision_of(const json_t *reply)
{
    return etcd_number_at(json_object_get(reply, "header"), "revision");
}

json_t *etcd_encode_key(const char *prefix, const char *key, enum key_form form)
{
    scoped_memory char *whole = memory_format("%s%s", prefix, key);
    size_t length = strlen(whole);
    if (form == AFTER_ALL_THAT_START_SO)
        whole[length - 1]++;
    return etcd_encode(whole, length + (form == JUST_AFTER));
}

json_t *etcd_new_range(const char *prefix, const char *key, bool is_prefix)
{
    return json_pack("{s:o, s:o*}", "key", etcd_encode_key(prefix, key, THE_KEY), "range_end",
                     is_prefix ? etcd_encode_key(prefix, key, AFTER_ALL_THAT_START_SO) : NULL);
}

char *etcd_decode_key(const char *prefix, const json_t *item)
{
    scoped_memory char *whole = (char *)etcd_decode(json_object_get(item, "key")).data;
    const char *key = text_after(prefix, whole);
    return memory_copy_text(key ? key : "");
}

#include "daemon/model/layout.h"

#include <inttypes.h>
#include <string.h>

#include "common/text.h"
#include "daemon/base/memory.h"

struct layout_name layout_key(const char *name)
{
    struct layout_name key;
    job_key_make(name, key.text);
    return key;
}

void job_init(struct job *job, uint32_t uid, const char *name)
{
    job->uid = uid;
    job->key = layout_key(name);
    text_copy(job->name, sizeof job->name, name);
}

bool job_init_from_key(struct job *job, uint32_t uid, const char *key)
{
    if (!job_key_is_valid(key))
        return false;
    *job = (struct job){.uid = uid};
    text_copy(job->key.text, sizeof job->key.text, key);
    return true;
}

bool job_equal(const struct job *a, const struct job *b)
{
    return job_compare(a, b) == 0;
}

int job_compare(const void *left, const void *right)
{
    const struct job *a = left;
    const struct job *b = right;
    return a->uid != b->uid ? COMPARE(a->uid, b->uid) : strcmp(a->key.text, b->key.text);
}

struct layout_name layout_checkpoint(struct checkpoint_ref ref)
{
    struct layout_name name;
    text_format(name.text, sizeof name.text, "%08" PRIu64 "-%" PRIu64, ref.id, ref.attempt);
    if (ref.generation)
        text_append(name.text, sizeof name.text, ".%" PRIu32, ref.generation);
    return name;
}

bool layout_parse_checkpoint(const char *name, struct checkpoint_ref *ref)
{
    char *end;
    ref->id = strtoull(name, &end, 10);
    ref->attempt = *end == '-' ? strtoull(end + 1, &end, 10) : 0;
    ref->generation = *end == '.' ? (uint32_t)strtoul(end + 1, NULL, 10) : 0;
    return strcmp(name, layout_checkpoint(*ref).text) == 0;
}

struct layout_name layout_part(uint32_t part)
{
    struct layout_name name = {"chief"};
    if (part != CHIEF_PART)
        text_format(name.text, sizeof name.text, "shard-%" PRIu32, shard_of_part(part));
    return name;
}

struct layout_name layout_manifest(uint32_t part)
{
    struct layout_name name = layout_part(part);
    text_append(name.text, sizeof name.text, ".manifest");
    return name;
}

bool layout_parse_manifest(const char *name, uint32_t *part)
{
    const char *rank = text_after("shard-", name);
    *part = rank ? part_of_shard((uint32_t)strtoul(rank, NULL, 10)) : CHIEF_PART;
    return strcmp(name, layout_manifest(*part).text) == 0;
}

struct layout_name layout_user(uint32_t uid)
{
    struct layout_name name;
    text_format(name.text, sizeof name.text, "%" PRIu32, uid);
    return name;
}

struct layout_name layout_work_dir(const char *session, uint64_t ticket, const char *suffix)
{
    struct layout_name name;
    text_format(name.text, sizeof name.text, "%s.%" PRIu64 ".%s", session, ticket, suffix);
    return name;
}

char *layout_work_prefix(const char *state_dir, uint32_t uid, const char *session)
{
    return memory_format("%s/" LAYOUT_USERS "/%" PRIu32 "/" LAYOUT_WORK "/%s", state_dir, uid,
                         session);
}

char *layout_checkpoint_path(const char *state_dir, const struct job *job,
                             struct checkpoint_ref ref)
{
    return memory_format("%s/" LAYOUT_USERS "/%" PRIu32 "/" LAYOUT_JOBS "/%s/%s", state_dir,
                         job->uid, job->key.text, layout_checkpoint(ref).text);
}

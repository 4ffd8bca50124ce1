#include "client/lib/job/identity.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "common/rules.h"
#include "common/text.h"

enum {
    /* "...#" and 64 bits in hexadecimal. */
    HASH_TEXT_BYTES = 20
};

/*
 * Texts that differ stay different, however long or unprintable they are. Checkpoints record the
 * result and restores compare it, so its form is fixed: the start is cut by bytes, and keeps only
 * its ASCII if it is then not UTF-8.
 */
static void shorten(char *to, size_t size, const char *text)
{
    if (rules_check_text(text, size - 1, "", &(struct error){0})) {
        text_copy(to, size, text);
        return;
    }
    size_t length = strnlen(text, size - HASH_TEXT_BYTES - 1);
    memcpy(to, text, length);
    to[length] = '\0';
    bool is_utf8 = text_is_utf8(to);
    for (size_t i = 0; !is_utf8 && i < length; i++)
        if (!isascii((unsigned char)to[i]))
            to[i] = '?';
    text_clean(to);
    text_append(to, size, "...#%016" PRIx64, (uint64_t)XXH3_64bits(text, strlen(text)));
}

bool identity_set(struct identity *identity, const char *name, const char *value,
                  struct error *error)
{
    if (!api_require(name, error) || !api_require(value, error))
        return false;
    if (!*name)
        return fail(error, ERROR_INVALID, "a trait's name is empty; give one");
    pb_Trait trait;
    shorten(trait.name, sizeof trait.name, name);
    shorten(trait.value, sizeof trait.value, value);

    pb_size_t index = 0;
    while (index < identity->count && strcmp(identity->traits[index].name, trait.name) != 0)
        index++;
    if (!rules_check_count(index + 1, LIMIT_TRAITS, "traits in an identity", error))
        return false;
    identity->traits[index] = trait;
    if (index == identity->count)
        identity->count++;
    return true;
}

void identity_begin_stage(struct identity *identity, struct stage stage)
{
    const char *task = getenv("SLURM_ARRAY_TASK_ID");
    identity->count = 0;
    identity->label = 0;
    identity_set(identity, "the Slurm array task", task && *task ? task : "none",
                 &(struct error){0});
    if (stage.number == 0 || stage.last_end.epoch == EPOCHD_UNSET)
        return;
    /* If the stage before has trained on since, this one began from another model. */
    char name[LIMIT_TRAIT_NAME_BYTES];
    text_format(name, sizeof name, "the end of stage %" PRIu32, stage.number - 1);
    char end[LIMIT_TRAIT_VALUE_BYTES];
    text_format(end, sizeof end, "epoch %" PRId64, stage.last_end.epoch);
    if (stage.last_end.step != EPOCHD_UNSET)
        text_append(end, sizeof end, ", step %" PRId64, stage.last_end.step);
    identity_set(identity, name, end, &(struct error){0});
}

static bool read_resume(int64_t *resume, struct error *error)
{
    const char *given = getenv("EPOCHD_RESUME");
    if (!given || !*given || strcasecmp(given, "same") == 0)
        *resume = EPOCHD_RESUME_SAME;
    else if (strcasecmp(given, "any") == 0)
        *resume = EPOCHD_RESUME_ANY;
    else
        return fail(error, ERROR_INVALID, "EPOCHD_RESUME is \"%s\"; set it to same or any", given);
    return true;
}

bool identity_init(struct identity *identity, const epochd_join_options *options,
                   struct error *error)
{
    int64_t resume = options->resume;
    if (!resume && !read_resume(&resume, error))
        return false;
    if (resume != EPOCHD_RESUME_SAME && resume != EPOCHD_RESUME_ANY)
        return fail(error, ERROR_INVALID, "resume is %jd, which is no epochd_resume",
                    (intmax_t)resume);
    identity->is_recorded = !options->fingerprint || !*options->fingerprint;
    identity->is_compared = identity->is_recorded && resume == EPOCHD_RESUME_SAME;
    return true;
}

void identity_set_label(struct identity *identity, const char *label)
{
    identity->label = XXH3_64bits(label, strlen(label)) | 1;
}

pb_size_t identity_copy(const struct identity *identity, pb_Trait traits[LIMIT_TRAITS])
{
    memcpy(traits, identity->traits, identity->count * sizeof *traits);
    return identity->count;
}

#include "client/cli/import/source.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/candidate/candidate.h"
#include "client/cli/candidate/position.h"
#include "client/cli/files/filename.h"
#include "client/cli/files/path.h"
#include "client/cli/json/field.h"
#include "client/cli/scan/scan.h"
#include "client/lib/base/files.h"
#include "common/scope.h"
#include "epochd.h"

static bool gives_position(const struct invocation *invocation)
{
    return invocation->epoch != EPOCHD_UNSET || invocation->step != EPOCHD_UNSET;
}

/* Not so for model_step_8.pt and optimizer_step_8.pt. */
static bool have_same_prefix(const json_t *candidate, const json_t *other)
{
    char own[NAME_MAX + 1];
    char others[NAME_MAX + 1];
    filename_pattern(files_name(text_of(candidate, "name")), own);
    filename_pattern(files_name(text_of(other, "name")), others);
    return strncmp(own, others, strcspn(own, "#") + 1) == 0;
}

/* Whether `newest`, which comes later in the listing, is surely the newer. */
static bool is_newer(const json_t *newest, const json_t *other)
{
    if (!position_has_order(newest))
        return false;
    if (!position_has_order(other))
        return true;
    static const char *const shared[] = {"layout", "found_in", "scale"};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (!has_text(newest, shared[i], text_of(other, shared[i])))
            return false;
    /* Lightning gives a version to the files of a later run in the same directory. */
    if (number_of(other, "version") > number_of(newest, "version"))
        return false;
    bool is_ordered_by_record = has_text(newest, "scale", "listed") ||
                                filename_matches(text_of(newest, "layout"), LAYOUT_EXPORT
                                                 "|" LAYOUT_DEEPSPEED "|lightning|trainer");
    return is_ordered_by_record ||
           (have_same_prefix(newest, other) && !position_ties(newest, other));
}

static void warn_skipped(const json_t *candidate)
{
    json_auto_t *name = field_clean_text(text_of(candidate, "name"));
    fprintf(stderr, "epochctl: skipped %s: %s\n", json_string_value(name),
            candidate_is_complete(candidate) ? "nothing says how far it has got"
                                             : text_of(candidate, "problem"));
}

static json_t *fail_ambiguous(const char *directory, const char *name, const json_t *newest,
                              struct error *error)
{
    error_set(error, ERROR_INVALID,
              "%s has both %s and %s, so its newest is in doubt; give the path of one, or --as-one "
              "if they belong together",
              directory, name, text_of(newest, "name"));
    return NULL;
}

static json_t *newest_complete(const struct invocation *invocation, const json_t *candidates,
                               struct error *error)
{
    json_t *newest = NULL;
    const json_t *skipped = NULL;
    for (size_t i = json_array_size(candidates); i-- > 0;) {
        json_t *candidate = json_array_get(candidates, i);
        if (candidate_is_complete(candidate) && !newest) {
            newest = candidate;
        } else if (candidate_is_complete(candidate) && !is_newer(newest, candidate)) {
            return fail_ambiguous(invocation->path, text_of(candidate, "name"), newest, error);
        } else if (!newest || !position_has_order(candidate)) {
            warn_skipped(skipped = candidate);
        }
    }
    if (!newest)
        error_set(error, ERROR_INVALID, "%s has no complete checkpoint", invocation->path);
    else if (skipped && gives_position(invocation))
        error_set(error, ERROR_INVALID,
                  "the position may be meant for %s; if it is that of %s, give that as the path",
                  text_of(skipped, "name"), text_of(newest, "path"));
    else
        return json_incref(newest);
    return NULL;
}

/* A lone model with no number, among other files, is only one file of the checkpoint. */
static bool is_partial(const json_t *candidates, const char *directory)
{
    const json_t *candidate = json_array_get(candidates, 0);
    json_auto_t *names = path_list(directory, &(struct error){0});
    return json_array_size(candidates) == 1 && candidate_is_complete(candidate) &&
           !position_has_order(candidate) &&
           json_array_size(names) > candidate_file_count(candidate);
}

/* Neither its contents nor its place show it to be a checkpoint: it may be samples/step_8.npy. */
static bool is_guess(const json_t *candidate)
{
    return has_text(candidate, "layout", LAYOUT_PLAIN) ||
           (strchr(text_of(candidate, "name"), '/') &&
            filename_matches(text_of(candidate, "layout"), "*N"));
}

static json_t *find_unused_weights(const char *directory, const json_t *candidates)
{
    json_auto_t *names = scan_unused_names(directory, candidates);
    for (size_t i = 0; i < json_array_size(names); i++)
        if (filename_matches(text_at(names, i), WEIGHT_FILE_PATTERNS))
            return json_incref(json_array_get(names, i));
    return NULL;
}

static json_t *find_candidate(const struct invocation *invocation, struct error *error)
{
    const char *path = invocation->path;
    if (!invocation->state_file &&
        (invocation->as_one || !path_is_directory(path) || scan_is_checkpoint(path)))
        return scan_one(path, error);
    json_auto_t *candidates = scan_directory(path, invocation->state_file, error);
    if (!candidates)
        return NULL;
    if (json_array_size(candidates) == 0 || is_partial(candidates, path))
        return scan_one(path, error);
    json_auto_t *newest = newest_complete(invocation, candidates, error);
    json_auto_t *unused = newest && is_guess(newest) ? find_unused_weights(path, candidates) : NULL;
    return unused ? fail_ambiguous(path, json_string_value(unused), newest, error)
                  : json_incref(newest);
}

static bool check_and_set_position(const struct invocation *invocation, json_t *candidate,
                                   struct error *error)
{
    const char *path = text_of(candidate, "path");
    if (!candidate_is_complete(candidate) && !invocation->yes)
        return fail(error, ERROR_INVALID,
                    "%s looks incomplete: %s; to import it anyway, give --yes", path,
                    text_of(candidate, "problem"));
    if (gives_position(invocation)) {
        int64_t own_epoch = has_value(candidate, "step") ? number_of(candidate, "epoch") : 0;
        position_set(candidate, invocation->epoch == EPOCHD_UNSET ? own_epoch : invocation->epoch,
                     invocation->step == EPOCHD_UNSET ? -1 : invocation->step);
    }
    if (is_true(candidate, "assumed"))
        fprintf(stderr,
                "epochctl: took the %lld in its name to count finished steps; if your loop names "
                "a checkpoint after the index of its step, import it with --step %lld\n",
                number_of(candidate, "major"), number_of(candidate, "major"));
    return position_is_known(candidate) ||
           fail(error, ERROR_INVALID,
                "nothing says how far %s has got; give its last finished --epoch or --step, "
                "counted from 0",
                path);
}

json_t *import_source_find(const struct invocation *invocation, struct error *error)
{
    json_auto_t *candidate = find_candidate(invocation, error);
    return candidate && check_and_set_position(invocation, candidate, error)
               ? json_incref(candidate)
               : NULL;
}

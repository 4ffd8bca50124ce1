#include "client/cli/candidate/position.h"

#include <unistd.h>

#include "client/cli/files/filename.h"
#include "client/cli/json/field.h"
#include "client/lib/base/files.h"
#include "common/scope.h"
#include "common/text.h"
#include "proto/protocol.h"

#define DIGITS "0123456789"

enum {
    /* A larger number in a name is a date, or counts something else. */
    MAX_NAMED_EPOCHS = 99999,
};

/* Candidates of one scale can be compared by their major and then their minor number. */
static void set_order(json_t *candidate, const char *scale, int64_t major, int64_t minor)
{
    json_object_set_new(candidate, "scale", json_string(scale));
    json_object_set_new(candidate, "major", json_integer(major));
    json_object_set_new(candidate, "minor", json_integer(minor));
}

void position_set(json_t *candidate, int64_t epoch, int64_t step)
{
    position_clear(candidate);
    json_object_set_new(candidate, "epoch", json_integer(epoch));
    if (step >= 0)
        json_object_set_new(candidate, "step", json_integer(step));
    set_order(candidate, "epochs", epoch, step < 0 ? INT64_MAX : step);
}

void position_clear(json_t *candidate)
{
    json_object_set_new(candidate, "epoch", json_null());
    json_object_set_new(candidate, "step", json_null());
    json_object_del(candidate, "assumed");
    set_order(candidate, "", INT64_MIN, 0);
}

void position_set_steps(json_t *candidate, int64_t epoch, int64_t finished_steps)
{
    position_set(candidate, finished_steps > 0 ? epoch : INITIAL_EPOCH, finished_steps - 1);
    set_order(candidate, "steps", finished_steps, 0);
}

void position_set_epochs(json_t *candidate, int64_t finished_epochs)
{
    position_set(candidate, finished_epochs - 1, -1);
}

void position_set_listed(json_t *candidate, size_t index)
{
    set_order(candidate, "listed", (int64_t)index, 0);
}

void position_set_serial(json_t *candidate, int64_t serial)
{
    position_clear(candidate);
    set_order(candidate, "serial", serial, 0);
}

void position_assume_steps(json_t *candidate, int64_t finished_steps)
{
    position_set_steps(candidate, 0, finished_steps);
    json_object_set_new(candidate, "assumed", json_true());
}

/* Keras fills in {epoch} and {batch} from 1. */
static void read_as_keras(json_t *candidate, const struct filename_numbers *numbers,
                          int64_t unlabelled)
{
    int64_t epoch = numbers->epoch >= 0 ? numbers->epoch : unlabelled;
    if (epoch < 0)
        return;
    if (epoch == 0 || epoch > MAX_NAMED_EPOCHS)
        position_set_serial(candidate, epoch);
    else if (numbers->batch > 0)
        position_set(candidate, epoch - 1, numbers->batch - 1);
    else
        position_set_epochs(candidate, epoch);
}

/* Lightning fills in {epoch} from 0, and {step} with the count. */
static void read_as_lightning(json_t *candidate, const struct filename_numbers *numbers)
{
    if (numbers->step >= 0)
        position_set_steps(candidate, numbers->epoch >= 0 ? numbers->epoch : 0, numbers->step);
    else if (numbers->epoch >= 0)
        position_set_epochs(candidate, numbers->epoch + 1);
}

void position_read_name(json_t *candidate, const char *name, enum convention convention)
{
    struct filename_numbers numbers = filename_read_numbers(name);
    int64_t unlabelled = numbers.serial >= 0 ? numbers.serial : numbers.unlabelled;
    position_clear(candidate);
    if (convention == CONVENTION_LIGHTNING && filename_matches(name, "*epoch=*|*step=*")) {
        read_as_lightning(candidate, &numbers);
    } else if (convention == CONVENTION_KERAS && numbers.step < 0) {
        read_as_keras(candidate, &numbers, unlabelled);
    } else if (numbers.epoch >= 0) {
        /* A program may count its epochs from 0 or from 1, and its steps within them or across. */
        set_order(candidate, "serial", numbers.epoch, numbers.step >= 0 ? numbers.step : INT64_MAX);
    } else if (numbers.step >= 0) {
        position_assume_steps(candidate, numbers.step);
    } else if (numbers.serial >= 0 && filename_matches(name, "ckpt-[0-9]*")) {
        position_set_epochs(candidate, numbers.serial);
    } else if (convention == CONVENTION_STEPS
                   ? unlabelled >= 0
                   : numbers.serial >= 0 && filename_matches(name, "checkpoint-[0-9]*")) {
        position_assume_steps(candidate, unlabelled);
    } else if (numbers.serial >= 0) {
        position_set_serial(candidate, numbers.serial);
    }
}

/* The last run of digits in the name that is that number, or NULL. */
static const char *find_number(const char *name, uint64_t wanted)
{
    const char *found = NULL;
    for (const char *at = name; *(at += strcspn(at, DIGITS)); at += strspn(at, DIGITS)) {
        uint64_t number;
        if (text_read_number(at, &number) && number == wanted)
            found = at;
    }
    return found;
}

void position_drop_if_zero_based(json_t *candidate)
{
    if (!position_is_known(candidate))
        return;
    json_int_t finished = number_of(candidate, has_value(candidate, "step") ? "step" : "epoch") + 1;
    const char *path = text_of(candidate, "path");
    const char *digits = find_number(files_name(path), (uint64_t)finished);
    int width = digits ? (int)strspn(digits, DIGITS) : 0;
    for (int padded = 0; padded < 2 && digits; padded++) {
        char zero[PATH_MAX];
        text_format(zero, sizeof zero, "%.*s%0*d%s", (int)(digits - path), path, padded ? width : 1,
                    0, digits + width);
        if (access(zero, F_OK) == 0)
            position_set_serial(candidate, finished);
    }
}

bool position_is_known(const json_t *candidate)
{
    return has_value(candidate, "epoch");
}

bool position_has_order(const json_t *candidate)
{
    return *text_of(candidate, "scale");
}

bool position_ties(const json_t *candidate, const json_t *other)
{
    return number_of(candidate, "major") == number_of(other, "major") &&
           number_of(candidate, "minor") == number_of(other, "minor");
}

int position_compare(const void *left, const void *right)
{
    static const char *const keys[] = {"named_newest", "major", "minor", "version"};
    const json_t *a = *(json_t *const *)left;
    const json_t *b = *(json_t *const *)right;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (number_of(a, keys[i]) != number_of(b, keys[i]))
            return number_of(a, keys[i]) < number_of(b, keys[i]) ? -1 : 1;
    return strverscmp(text_of(a, "name"), text_of(b, "name"));
}

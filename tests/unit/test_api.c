/* Programs that were built against another release, or that make mistakes. */
#include "client/lib/base/api.h"
#include "tests/unit/unit.h"

TEST(older_options_keep_the_defaults_of_newer_fields)
{
    struct error error;
    epochd_join_options given = {.size = offsetof(epochd_join_options, keep), .rank = 3, .keep = 9};
    epochd_join_options chosen = EPOCHD_JOIN_OPTIONS_INIT;
    assert_succeeds(api_read_options(&chosen, sizeof chosen, &given, &error));
    ck_assert(chosen.rank == 3 && chosen.keep == 2);
}

TEST(newer_options_are_refused_only_if_they_are_used)
{
    struct error error;
    struct {
        epochd_save_options known;
        int64_t novel;
    } given = {EPOCHD_SAVE_OPTIONS_INIT, 0};
    given.known.size = sizeof given;
    epochd_save_options chosen = EPOCHD_SAVE_OPTIONS_INIT;
    assert_succeeds(api_read_options(&chosen, sizeof chosen, &given, &error));
    given.novel = 1;
    assert_fails(api_read_options(&chosen, sizeof chosen, &given, &error), ERROR_INVALID, "newer");
}

TEST(mistakes_are_errors_and_not_crashes)
{
    epochd_job *job;
    epochd_backup *backup;
    epochd_checkpoint *checkpoint;
    ck_assert_int_eq(epochd_join("job", &(epochd_join_options){0}, &job), EPOCHD_INVALID);
    ck_assert(strstr(epochd_last_error(), "OPTIONS_INIT"));
    ck_assert_int_eq(epochd_join(NULL, NULL, &job), EPOCHD_INVALID);
    ck_assert_int_eq(epochd_join("job", NULL, NULL), EPOCHD_INVALID);
    ck_assert_int_eq(epochd_backup_begin(job, 0, NULL, &backup), EPOCHD_INVALID);
    ck_assert_int_eq(epochd_backup_end(backup), EPOCHD_INVALID);
    ck_assert_int_eq(epochd_restore(job, NULL, &checkpoint), EPOCHD_INVALID);
    ck_assert_int_eq(epochd_checkpoint_reject(checkpoint, "why"), EPOCHD_INVALID);
    ck_assert_int_eq(epochd_close(job), EPOCHD_OK);
}

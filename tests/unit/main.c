#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/unit/unit.h"

enum {
    /* Never reached unless a test is failing. */
    TIMEOUT_SECONDS = 60,
    OPEN_DIRECTORIES = 16,
};

static Suite *suite;

static void enter_own_directory(void)
{
    char name[] = "XXXXXX";
    ck_assert(mkdtemp(name) && chdir(name) == 0);
}

void unit_register(const char *file, const TTest *test, int cases)
{
    if (!suite)
        suite = suite_create(program_invocation_short_name);
    TCase *group = tcase_create(file);
    tcase_set_timeout(group, TIMEOUT_SECONDS);
    tcase_add_checked_fixture(group, enter_own_directory, NULL);
    tcase_add_loop_test(group, test, 0, cases);
    suite_add_tcase(suite, group);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

/* For the verdict of `./bootstrap check`. */
static void report_counts(int passed, int failed)
{
    const char *path = getenv("EPOCHD_TEST_COUNTS");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (file) {
        fprintf(file, "%d %d 0\n", passed, failed);
        fclose(file);
    }
}

int main(void)
{
    char scratch[] = P_tmpdir "/epochd-unit-XXXXXX";
    if (!mkdtemp(scratch) || chdir(scratch) < 0) {
        perror(scratch);
        return EXIT_FAILURE;
    }
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    report_counts(srunner_ntests_run(runner) - failed, failed);
    srunner_free(runner);
    nftw(scratch, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

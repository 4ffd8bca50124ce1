#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <jansson.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "common/io.h"
#include "common/rules.h"
#include "common/scope.h"
#include "common/text.h"

enum {
    OPEN_DIRECTORIES = 16,
    /* An input may name any size for a file, and the scratch directory is best kept in memory. */
    LARGEST_FILE_BYTES = 32 * 1024 * 1024,
};

/* libFuzzer calls these. */
int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char scratch[PATH_MAX];
static int origin = -1; /* while the scratch directory is in use */
static bool tracing;

void fuzz_fail(const char *file, int line, const char *claim)
{
    fprintf(stderr, "%s:%d: expected %s\n", file, line, claim);
    abort();
}

void expect_text(const char *text)
{
    struct error error;
    if (rules_check_text(text, SIZE_MAX, "it", &error))
        return;
    fuzz_trace("not text: %s", text);
    fuzz_fail(__FILE__, __LINE__, "text");
}

void expect_error(const struct error *error)
{
    fuzz_trace("%s: %s", error_code_name(error->code), error->text);
    expect(error->code > ERROR_NONE && error->code < ERROR_CODE_COUNT);
    expect_text(error->text);
}

void fuzz_trace(const char *format, ...)
{
    if (!tracing)
        return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

void fuzz_enter_scratch(void)
{
    origin = open(".", O_PATH | O_CLOEXEC);
    expect(origin >= 0 && chdir(scratch) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    return place->level > 0 ? remove(path) : 0;
}

static void leave_scratch(void)
{
    expect(nftw(".", remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS) == 0);
    expect(fchdir(origin) == 0);
    scope_close(&origin);
}

static void remove_scratch(void)
{
    rmdir(scratch);
}

void fuzz_write_file(const char *path, const void *data, size_t size)
{
    unlink(path);
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    expect(fd >= 0 && io_write_all(fd, data, size));
}

/* libFuzzer would take the place of SIG_IGN. */
static void pass_over(int signal_number)
{
    (void)signal_number;
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    const char *temp = getenv("TMPDIR");
    text_format(scratch, sizeof scratch, "%s/epochd-fuzz-XXXXXX", temp ? temp : P_tmpdir);
    expect(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    expect(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGEST_FILE_BYTES, LARGEST_FILE_BYTES}) == 0);
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = pass_over}, NULL);
    json_object_seed(1);
    tracing = getenv("FUZZ_TRACE") != NULL;
    return 0;
}

static int lowest_free_descriptor(void)
{
    scoped_fd fd = dup(STDERR_FILENO);
    return fd;
}

/* Returns whether it has left a descriptor open. */
static bool run(const uint8_t *data, size_t size)
{
    scoped_memory char *copy = calloc(size + 1, 1);
    expect(copy);
    int unused_fd = lowest_free_descriptor();
    fuzz_run(size ? memcpy(copy, data, size) : copy, size);
    if (origin >= 0)
        leave_scratch();
    return lowest_free_descriptor() != unused_fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* libuv opens some for good when it is first used, so only a second time is a leak. */
    if (run(data, size))
        expect(!run(data, size));
    return 0;
}

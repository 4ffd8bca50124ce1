#include "client/lib/environment/daemon_program.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/stat.h>

#include "common/scope.h"

/* From our own file: in a wheel, in a build tree, below a prefix, and below a multiarch one. */
static const char *const places[] = {"epochd", "../epochd", "../bin/epochd", "../../bin/epochd"};

/* The library, or the program that it is linked into. The caller frees it. */
static char *find_own_file(void)
{
    Dl_info symbol;
    struct link_map *object = NULL;
    dladdr1(places, &symbol, (void **)&object, RTLD_DL_LINKMAP);
    return realpath(object && *object->l_name ? object->l_name : "/proc/self/exe", NULL);
}

bool daemon_program_find(char path[PATH_MAX], struct error *error)
{
    scoped_memory char *own = find_own_file();
    struct stat ours;
    if (!own || stat(own, &ours) < 0)
        return fail_errno(error, "cannot tell where epochd is installed");
    int length = (int)(strrchr(own, '/') - own);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        struct stat found;
        text_format(path, PATH_MAX, "%.*s/%s", length, own, places[i]);
        /* Above our directory there may be one that anybody can write to. */
        if (stat(path, &found) == 0 && S_ISREG(found.st_mode) && found.st_uid == ours.st_uid)
            return true;
    }
    return fail(error, ERROR_UNAVAILABLE, "the program epochd is not installed with %s", own);
}

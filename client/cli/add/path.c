#include "client/cli/add/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"

size_t path_folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

char *path_join(const char *folder, const char *name)
{
    char *path;
    const char *slash = folder[path_folder_length(folder)] ? "/" : "";
    return asprintf(&path, "%s%s%s", folder, slash, name) < 0 ? nullptr : path;
}

bool path_is_folder(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

bool path_follow_links(char target[PATH_MAX], const char *path)
{
    char link[PATH_MAX];
    size_t keep = 0;
    for (int hops = 0; hops <= MAXSYMLINKS * 2; hops++) {
        if ((size_t)snprintf(target + keep, PATH_MAX - keep, "%s", path) >= PATH_MAX - keep)
            break;
        ssize_t length = readlink(target, link, sizeof link - 1);
        if (length < 0)
            return true;
        link[length] = '\0';
        path = link;
        keep = link[0] == '/' ? 0 : path_folder_length(target);
    }
    errno = ENAMETOOLONG;
    return false;
}

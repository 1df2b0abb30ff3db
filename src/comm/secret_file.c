#include "comm/secret_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "comm/option_text.h"
#include "comm/options.h"
#include "transport/digest.h"
#include "util/fd.h"
#include "util/refusal.h"

#define RANDOM_BYTES ((size_t)32)

static bool find_path(char path[PATH_MAX])
{
    char storage[4096];
    struct passwd entry;
    struct passwd *user = NULL;
    const char *home = text_from_environment("HOME");
    if (!home && getpwuid_r(geteuid(), &entry, storage, sizeof storage, &user) == 0 && user)
        home = user->pw_dir;
    return home && snprintf(path, PATH_MAX, "%s/" SECRET_FILE_NAME, home) < PATH_MAX;
}

static bool write_random_line(int fd)
{
    uint8_t random[RANDOM_BYTES];
    char line[2 * RANDOM_BYTES + 1];
    if (!digest_random(random, sizeof random))
        return false;
    for (size_t i = 0; i < RANDOM_BYTES; i++)
        snprintf(line + 2 * i, 3, "%02x", random[i]);
    line[2 * RANDOM_BYTES] = '\n';
    errno = ENOSPC; /* for a short write */
    return write(fd, line, sizeof line) == (ssize_t)sizeof line && fsync(fd) == 0;
}

/* The file appears whole or not at all, and link, unlike rename, lets only the first rank win. */
static bool make_file(const char *path)
{
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int fd = fd_adopt(mkostemp(draft, O_CLOEXEC));
    if (fd < 0)
        return false;
    bool exists = write_random_line(fd) && (link(draft, path) == 0 || errno == EEXIST);
    int error = errno;
    fd_close(&fd);
    unlink(draft);
    errno = error;
    return exists;
}

/* NULL, or what is wrong with the file. */
static const char *read_key(int fd, secret_key *key)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return strerror(errno);
    if (!S_ISREG(status.st_mode))
        return "it is not a plain file";
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return "other users have access to it (chmod 600 mends that)";

    char text[OPTION_VALUE_MAX + 1];
    ssize_t length = read(fd, text, OPTION_VALUE_MAX);
    if (length < 0)
        return strerror(errno);
    text[length] = '\0';
    if (length == OPTION_VALUE_MAX || !text_trim(text, text, sizeof text))
        return "it is too long";
    if (!text[0])
        return "it is empty";
    *key = digest_key(text, strlen(text));
    return NULL;
}

static int open_file(const char *path)
{
    return fd_adopt(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

belay_status secret_file_read(secret_key *key)
{
    char path[PATH_MAX];
    if (!find_path(path))
        return refuse(BELAY_ERR_INVALID,
                      "secret: no home directory to keep it in; set BELAY_SECRET");

    int fd = open_file(path);
    if (fd < 0 && errno == ENOENT && make_file(path))
        fd = open_file(path);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return refuse_errno("open the secret file");
    const char *problem = fd < 0 ? strerror(errno) : read_key(fd, key);
    fd_close(&fd);
    if (problem)
        return refuse(BELAY_ERR_INVALID, "secret: cannot use %.200s: %s; or set BELAY_SECRET", path,
                      problem);
    return BELAY_OK;
}

#include "run_members.h"

#include "cli.h"
#include "run_request.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* In place of a rank: the newest file that a dead rank has left. */
#define BEQUEST LOCAL_RANKS_MAX

typedef struct file_name {
    char text[PATH_MAX];
} file_name;

static file_name name_of(const members_folder *folder, int local_rank)
{
    file_name name;
    snprintf(name.text, sizeof name.text, "%s/%d", folder->path, local_rank);
    return name;
}

bool members_make_folder(members_folder *folder)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/')
        parent = P_tmpdir;
    snprintf(folder->path, sizeof folder->path, "%s/belay-run-XXXXXX", parent);
    if (mkdtemp(folder->path))
        return true;
    cli_say("--respawn: cannot make a folder in %s (TMPDIR): %s", parent, strerror(errno));
    return false;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void members_remove_folder(const members_folder *folder)
{
    if (folder->path[0])
        nftw(folder->path, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

bool members_set_variable(const members_folder *folder, int local_rank)
{
    return !folder->path[0] ||
           setenv("BELAY_MEMBERS_FILE", name_of(folder, local_rank).text, 1) == 0;
}

/* When the rank wrote its file, or 0 if it has none of its own. */
static long long written_at_ns(const members_folder *folder, int local_rank)
{
    struct stat status;
    if (lstat(name_of(folder, local_rank).text, &status) != 0 || !S_ISREG(status.st_mode))
        return 0;
    return status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec;
}

bool members_has_file(const members_folder *folder, int local_rank)
{
    return written_at_ns(folder, local_rank) != 0;
}

void members_pass_on(const members_folder *folder, int local_rank)
{
    file_name own = name_of(folder, local_rank);
    if (written_at_ns(folder, local_rank) > written_at_ns(folder, BEQUEST))
        rename(own.text, name_of(folder, BEQUEST).text);
    else
        unlink(own.text);

    /* In a tie a rank's file wins, since it will be kept up to date. */
    int newest = 0;
    for (int i = 1; i <= BEQUEST; i++)
        if (written_at_ns(folder, i) > written_at_ns(folder, newest))
            newest = i;
    if (members_has_file(folder, newest) && symlink(name_of(folder, newest).text, own.text) != 0)
        cli_say("cannot pass on the members' addresses: %s", strerror(errno));
}

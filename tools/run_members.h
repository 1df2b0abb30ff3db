/* How a replacement finds the job. Each member keeps the addresses of all in a file of its own, in
 * a private folder. A replacement reads another's through a link, which it overwrites with its own
 * file once it has joined. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* All zero: there is none, and the ranks write no files. */
typedef struct members_folder {
    char path[PATH_MAX - 16];
} members_folder;

/* False once it has said why. */
bool members_make_folder(members_folder *folder);
void members_remove_folder(const members_folder *folder);

/* Tells the rank where its file is. */
bool members_set_variable(const members_folder *folder, int local_rank);
bool members_has_file(const members_folder *folder, int local_rank);
/* For that rank's replacement, makes its path a link to the newest file. */
void members_pass_on(const members_folder *folder, int local_rank);

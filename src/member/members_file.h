/* The file in which a member keeps the job's addresses for a joiner. A file system may block, so
 * workers do the work. Control loop only. */
#pragma once

#include <belay.h>

#define MEMBERS_PATH_MAX 512

/* Replaces the file, some time soon. A failure is only logged. */
void members_file_write(const char *path, const char *addresses);

typedef struct members_read members_read;
/* The text is empty if the file cannot be read. */
typedef void (*members_read_fn)(void *arg, const char *addresses);

/* NULL if there is no memory or thread for it. */
members_read *members_file_read(const char *path, members_read_fn fn, void *arg);
/* Before fn has run, which it then never does. NULL is harmless. */
void members_read_cancel(members_read *job);

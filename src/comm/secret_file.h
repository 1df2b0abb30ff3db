/* The per-user secret, for jobs that were given none. Any thread. */
#pragma once

#include <belay.h>

#include "transport/address.h"

#define SECRET_FILE_NAME ".belay-secret"

/* Makes the file in the home directory if it is missing; ranks that race agree on one. Refuses a
 * file that others can read. */
belay_status secret_file_read(secret_key *key);

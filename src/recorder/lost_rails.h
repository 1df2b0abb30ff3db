/* The rails that this process has ever lost, each known by its NIC and the host at its other end.
 * It outlives communicators: to one that a shrink has just made, a rail that is still broken looks
 * like one that never led anywhere.
 *
 * Any thread. It keeps the last 256. A forked child starts with none. */
#pragma once

#include <stdbool.h>

void lost_rails_add(const char *nic, const char *host);
bool lost_rails_contain(const char *nic, const char *host);

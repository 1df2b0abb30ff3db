/* The tests break the same network as `belay chaos`. */
#pragma once

#include <cluster.h>

/* What a communicator tells about its members: slots, losses, and where joiners can call. */
#pragma once

#include "comm/assembly.h"

/* On the control loop, as the communicator becomes ready: writes its members_file, if it has one.
 */
void members_publish(const assembly *parts);

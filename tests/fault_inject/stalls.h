/* Faults at one exact step of building a communicator, which the linker's --wrap finds. Each holds
 * for the calling process. */
#pragma once

/* Beyond the second that a first contact gets, and the 250 ms of a last meeting. */
#define STALL_MS 1500

/* In a group of three: the root stalls once it has told so many ranks that create has ended. */
void stall_root_after_telling(int ranks);
/* The control loop stalls when the peers have all that they need to call this rank. */
void stall_after_roster(void);
/* In the next so many attempts at building, every call to a peer is refused. */
void refuse_calls_for(int attempts);

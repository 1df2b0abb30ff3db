/* Puts and waits on a stream. A launch is up to ONE_SIDED_PER_LAUNCH puts, or as many waits, in one
 * kernel. With the copy engine the stream does the copying or waiting first, and the kernel only
 * signals, or confirms: so there is one way to signal, and one to see a signal.
 *
 * For the caller that has the launcher's turn. */
#pragma once

#include "gpu/arguments.h"
#include "gpu/copy_engine.h"
#include "gpu/device_window.h"

/* Plans the launch of its operations; `copier` may be NULL. Returns how many more entries it takes
 * in CUDA's launch queue than a kernel alone. No CUDA. */
size_t one_sided_plan(const planner *planner, const copy_engine *copier, launch *launch,
                      launch_header *header, grid *shape);
/* With the engine lock held, once a launch that is not captured has its operations' entries. */
void one_sided_note_posted(const launch *launch, launch_header *header);
/* Even after an error, *will_finish says whether the stream is going to store `done`. */
CUresult one_sided_enqueue(const kernel_set *kernels, launch_header *header, grid shape,
                           uint32_t run, CUstream stream, bool *will_finish);

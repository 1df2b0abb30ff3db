/* Windows: memory that peers write into, and signals that say when they have. Include <belay.h>.
 *
 * A signal is a counter for each sender and index. It starts at 0, and rises only after all earlier
 * puts to that peer are visible, into whichever of the communicator's windows. "Earlier" is posting
 * order among host puts, and stream order among the others. */
#ifndef BELAY_WINDOW_H
#define BELAY_WINDOW_H

#include "comm.h"
#include "device_window.h"
#include "token.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BELAY_MAX_WINDOWS 256 /* of one communicator at a time */
#define BELAY_MAX_SIGNALS 4096

/* A handle stays safe to pass for the life of the process; once destroyed, it is stale. */
typedef struct belay_window belay_window;

/* Allocates zeroed memory and counters. It is a collective: every rank calls it, in the same place
 * among its collectives, with the same number of signals; bytes may differ, and may be 0.
 *
 * With BELAY_ON_STREAM it is a device window, for puts and waits on streams and in kernels; the
 * stream itself is not used. Otherwise it is a host window. It can be used when the token ends OK.
 * If a rank cannot get the memory, all end with BELAY_ERR_NO_MEMORY and the communicator goes on.
 * If the call is refused, *window is NULL. */
belay_status belay_window_create(belay_comm *comm, size_t bytes, int signals, belay_window **window,
                                 const belay_opts *opts, belay_token *token);
/* The same for a device window over memory from belay_memory_alloc, or a part of it, which is left
 * as it is. BELAY_ERR_UNSUPPORTED, at every rank, unless all ranks' GPUs map each other's memory.
 */
belay_status belay_window_attach(belay_comm *comm, void *memory, size_t bytes, int signals,
                                 belay_window **window, const belay_opts *opts, belay_token *token);
/* Lets this rank's posted puts and waits finish, and gives the memory up. No peer needs to call it;
 * what peers put afterwards is lost, or still lands if the memory is attached. Kernels that hold
 * the window get BELAY_ERR_STALE. Destroying the communicator destroys its windows. */
belay_status belay_window_destroy(belay_window *window, const belay_opts *opts, belay_token *token);

/* This rank's memory, aligned to 4 KiB unless attached. NULL until the window's create has ended
 * OK, and after its destroy. It stays readable when the communicator fails. */
void *belay_window_base(const belay_window *window);

/* Copies bytes to that offset of the peer's window, then raises this rank's signal there by one.
 * Signal -1: none. bytes 0: the signal alone. The peer may be this rank. OK means that send may be
 * reused, not that it has arrived. */
belay_status belay_put(belay_window *window, const void *send, size_t bytes, int peer,
                       size_t offset, int signal, const belay_opts *opts, belay_token *token);
/* Ends once the peer's signal in this rank's window has reached at_least. In a group, waits come
 * after all else. A captured wait has the same at_least in every replay. */
belay_status belay_wait_signal(belay_window *window, int peer, int signal, uint64_t at_least,
                               const belay_opts *opts, belay_token *token);
/* The same for the next `count` signals: it waits for the sum of the counts of all such calls so
 * far, for this peer and signal. Each replay of a captured one counts. */
belay_status belay_wait_next_signals(belay_window *window, int peer, int signal, uint64_t count,
                                     const belay_opts *opts, belay_token *token);

/* What a kernel needs to use a device window: see <belay_device.cuh>. Its waits end after
 * timeout_ms; 0: the communicator's op_timeout; BELAY_FOREVER: no deadline. */
belay_status belay_window_get_handle(belay_window *window, int64_t timeout_ms,
                                     belay_device_window *handle);

/* Device memory that can become a window. These call CUDA and may block, like cudaMalloc and
 * cudaFree. Memory that is freed lasts until its windows are destroyed. */
belay_status belay_memory_alloc(int device, size_t bytes, void **memory);
belay_status belay_memory_free(void *memory);

#ifdef __cplusplus
}
#endif

#endif

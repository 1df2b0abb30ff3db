/* What this process holds and has used, as the kernel sees it. Any thread. */
#pragma once

#include <stdint.h>

typedef struct holdings {
    int descriptors;
    int threads;
    int shared_mappings;
    int mappings;
} holdings;

holdings process_holdings(void);
int64_t process_cpu_ms(void);
/* Calls fn with each open descriptor. Belay's threads may close one at any moment, so fn must bear
 * an error from each call, and must not use fstat, read or write: TSan reports those as races. */
void process_each_descriptor(void (*fn)(int fd, void *arg), void *arg);

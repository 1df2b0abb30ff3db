/* The messages of windows. One that is refused changes nothing, and one that is taken writes only
 * where it says. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/input.h"
#include "window/message.h"

#define RANKS 3
#define BYTES_MAX 256

static uint64_t sum_of(const uint64_t *counters, size_t count)
{
    uint64_t sum = 0;
    while (count)
        sum += counters[--count];
    return sum;
}

static void deliver(input *script, window *target)
{
    const belay_device_window *view = &target->handle->view;
    size_t counters = window_counter_count(view->signals, RANKS);
    window_message message = {.kind = (uint32_t)input_choice(script, 4)};
    message.offset = (uint64_t)input_choice(script, BYTES_MAX);
    message.signal = input_choice(script, 8) - 1;
    input_patch(script, &message, sizeof message);
    size_t bytes = (size_t)input_choice(script, BYTES_MAX);
    char filled[BYTES_MAX];
    memset(filled, input_choice(script, 256), sizeof filled);
    char *data = exact_copy(filled, bytes);

    char expected[BYTES_MAX];
    memcpy(expected, target->memory, view->bytes);
    uint64_t raised = sum_of(target->counters, counters);
    if (message_apply(target, input_choice(script, RANKS), &message, data, bytes) &&
        message.kind == MESSAGE_PUT) {
        promise(message.offset <= view->bytes && bytes <= view->bytes - message.offset);
        memcpy(expected + message.offset, data, bytes);
        raised += message.signal >= 0;
    }
    promise(memcmp(expected, target->memory, view->bytes) == 0);
    promise(sum_of(target->counters, counters) == raised);
    free(data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint64_t zeros[BYTES_MAX];
    input script = {data, size};
    belay_window handle = {.view.size = RANKS};
    handle.view.bytes = (size_t)input_choice(&script, BYTES_MAX);
    handle.view.signals = input_choice(&script, 6);
    size_t counters = window_counter_count(handle.view.signals, RANKS);
    promise(counters <= count_of(zeros));
    window target = {.handle = &handle,
                     .memory = exact_copy(zeros, handle.view.bytes),
                     .counters = exact_copy(zeros, counters * sizeof *zeros),
                     .size = RANKS,
                     .is_open = true};
    while (script.left)
        deliver(&script, &target);
    free(target.memory);
    free(target.counters);
    return 0;
}

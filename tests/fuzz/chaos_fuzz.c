/* What `belay chaos` reads: each line of the input as a fault, and as a line of the feed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chaos_timeline.h"
#include "fuzz/input.h"

#define FAULTS_MAX 200

static void expect_to_read_back(const layout *shape, const fault *blow)
{
    char text[sizeof(fault_text) + 32];
    fault again[2];
    fault_text why;
    snprintf(text, sizeof text, "1s:%s:%s", fault_kind_name(blow->kind),
             fault_target_name(shape, &blow->target).text);
    promise(fault_parse(shape, text, again, &why) == 1 && again->kind == blow->kind);
    promise(memcmp(&again->target, &blow->target, sizeof blow->target) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static timeline_entry entries[FAULTS_MAX];
    static timeline history;
    history = (timeline){.shape = {.ranks = 5, .hosts = 3, .rails = 2}, .entries = entries};
    char *text = input_text(&(input){data, size});
    for (char *rest = text; rest && history.count + 2 <= FAULTS_MAX;) {
        char *line = strsep(&rest, "\n");
        fault made[2];
        fault_text why;
        promise(fault_parse_kinds(&history.shape, line, &why) < 1U << FAULT_RESTORE);
        for (int i = 0, count = fault_parse(&history.shape, line, made, &why); i < count; i++) {
            expect_to_read_back(&history.shape, &made[i]);
            timeline_add_fault(&history, &made[i], made[i].at);
        }
        timeline_read(&history, line);
    }
    for (const timeline_entry *entry = entries; entry < entries + history.count; entry++)
        promise(entry->longest_stall >= 0 && (!entry->resumed || entry->detected));
    free(text);
    return 0;
}

/* Dumps, cards and answers to `belay status`, which have one format, and all that is made of them.
 * The input is any number of reports; its first byte, if it begins none, says where they are from.
 */
#include <stdlib.h>
#include <string.h>

#include "fuzz/input.h"
#include "inspect/render.h"

#define MAGIC_BYTES (sizeof REPORT_MAGIC - 1)

static void read_reports(input *script, report_pile *pile)
{
    uint8_t sources = 0xff;
    if (script->left && script->data[0] != REPORT_MAGIC[0])
        input_take(script, &sources, 1);
    for (int index = 0; script->left && index < 8; index++) {
        const uint8_t *next = memmem(script->data + 1, script->left - 1, REPORT_MAGIC, MAGIC_BYTES);
        size_t size = next ? (size_t)(next - script->data) : script->left;
        char *bytes = exact_copy(script->data, size);
        input_take(script, bytes, size);
        report_source source = sources >> index & 1 ? SOURCE_ANSWER : SOURCE_CARD;
        report read;
        if (report_read(bytes, size, sources == 0xff ? SOURCE_DUMP : source, &read) == BELAY_OK)
            promise(pile_add(pile, &read));
        free(bytes);
    }
}

/* No text from a report may end a JSON string early, or steer a terminal. */
static void expect_tame(const char *text, size_t size, bool is_json)
{
    bool is_quoted = false;
    int depth = 0;
    for (size_t i = 0; i < size; i++) {
        promise((unsigned char)text[i] >= ' ' || (text[i] == '\n' && !is_quoted));
        if (is_json && is_quoted && text[i] == '\\')
            i++;
        else if (is_json && text[i] == '"')
            is_quoted = !is_quoted;
        else if (is_json && !is_quoted)
            depth += (text[i] == '{' || text[i] == '[') - (text[i] == '}' || text[i] == ']');
    }
    promise(!is_quoted && depth == 0);
}

static void render(const job *whole, const verdict *found, belay_snapshot_form form)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    promise(out);
    if (form == BELAY_SNAPSHOT_TEXT)
        render_text(out, whole, found);
    else if (form == BELAY_SNAPSHOT_JSON)
        render_json(out, whole, found);
    else if (form == BELAY_SNAPSHOT_PROMETHEUS)
        render_prometheus(out, whole, found);
    else if (form == BELAY_SNAPSHOT_TIMELINE)
        render_timeline(out, whole, "");
    else
        render_gaps(out, whole, form == BELAY_SNAPSHOT_GAPS);
    promise(fclose(out) == 0);
    expect_tame(text, size, form == BELAY_SNAPSHOT_JSON || form == BELAY_SNAPSHOT_TIMELINE);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    report_pile pile = {0};
    job whole = {0};
    verdict found = {0};
    read_reports(&(input){data, size}, &pile);
    promise(job_assemble(&pile, &whole) && verdict_reach(&whole, SECOND, &found));
    for (int form = 0; whole.comm_count && form <= BELAY_SNAPSHOT_JOB; form++)
        render(&whole, &found, (belay_snapshot_form)form);
    verdict_free(&found);
    job_free(&whole);
    pile_free(&pile);
    return 0;
}

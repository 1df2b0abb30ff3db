#include "inspect/words.h"

#include <inttypes.h>
#include <stdlib.h>

_Static_assert(OP_ALLREDUCE == 1 && OP_BARRIER == 2 && OP_REDUCE == 3 && OP_REDUCE_SCATTER == 4 &&
                   OP_ALLGATHER == 5 && OP_GATHER == 6 && OP_SCATTER == 7 && OP_BROADCAST == 8 &&
                   OP_ALLTOALL == 9 && OP_ALLTOALLV == 10 && OP_SEND == 11 && OP_RECV == 12 &&
                   OP_PUT == 13 && OP_WAIT == 14,
               "dumps store these numbers");

/* Of the printable character at `at`; 0 if there is none. */
static int character_bytes(const unsigned char *at)
{
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (*at < 0x80)
        return *at >= ' ' && *at != 0x7f;
    int bytes = *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : 2;
    uint32_t code = *at & (0x7fU >> bytes);
    for (int i = 1; i < bytes; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool is_valid = *at >= 0xc0 && *at < 0xf8 && code >= least[bytes] && code <= 0x10ffff &&
                    (code < 0xd800 || code > 0xdfff);
    bool ends_line = code == 0x2028 || code == 0x2029;
    return is_valid && !ends_line ? bytes : 0;
}

void words_clean(char *text, size_t capacity)
{
    text[capacity - 1] = '\0';
    while (*text) {
        int bytes = character_bytes((const unsigned char *)text);
        if (!bytes)
            *text = '?';
        text += bytes ? bytes : 1;
    }
}

void words_quote(FILE *out, const char *text)
{
    fputc('"', out);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            fputc('\\', out);
        fputc(*text, out);
    }
    fputc('"', out);
}

bool words_close(FILE *stream, char **text)
{
    bool has_failed = ferror(stream);
    if (fclose(stream) == 0 && !has_failed && *text)
        return true;
    free(*text);
    *text = NULL;
    return false;
}

phrase words_ranges(uint64_t ranks)
{
    phrase out = {""};
    size_t used = 0;
    for (int first = 0; first < RANKS_MAX; first++) {
        if (!(ranks & rank_bit(first)))
            continue;
        int last = first;
        while (last + 1 < RANKS_MAX && (ranks & rank_bit(last + 1)))
            last++;
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%d", used ? ", " : "",
                                 first);
        if (last > first)
            used += (size_t)snprintf(out.text + used, sizeof out.text - used, "-%d", last);
        first = last;
    }
    return out;
}

phrase words_ranks(uint64_t ranks)
{
    phrase out;
    snprintf(out.text, sizeof out.text, "%s %s", ranks & (ranks - 1) ? "ranks" : "rank",
             words_ranges(ranks).text);
    return out;
}

phrase words_age(nanos age)
{
    phrase out;
    int64_t seconds = age / SECOND;
    if (seconds < 1)
        snprintf(out.text, sizeof out.text, "%.*f ms", age < 10 * MILLISECOND ? 2 : 0,
                 (double)nanos_max(age, 0) / 1e6);
    else if (seconds < 120)
        snprintf(out.text, sizeof out.text, "%.*f s", seconds < 10, (double)age / 1e9);
    else if (seconds < 7200)
        snprintf(out.text, sizeof out.text, "%" PRId64 " min", seconds / 60);
    else
        snprintf(out.text, sizeof out.text, "%" PRId64 " h %" PRId64 " min", seconds / 3600,
                 seconds / 60 % 60);
    return out;
}

phrase words_decimal(int64_t value, int64_t unit)
{
    int digits = 0;
    for (int64_t rest = unit; rest > 1; rest /= 10)
        digits++;
    phrase out;
    snprintf(out.text, sizeof out.text, "%s%lld.%0*lld", value < 0 ? "-" : "", llabs(value / unit),
             digits, llabs(value % unit));
    return out;
}

phrase words_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = bytes ? (63 - __builtin_clzll(bytes)) / 10 : 0;
    phrase out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0,
             (double)bytes / (double)(UINT64_C(1) << 10 * unit), units[unit]);
    return out;
}

op_label label_from_signature(const op_signature *signature, uint64_t number)
{
    return (op_label){.number = number,
                      .count = signature->count,
                      .short_number = signature->number,
                      .root = signature->root,
                      .kind = signature->kind,
                      .dtype = signature->dtype,
                      .redop = signature->redop,
                      .wraps = signature->wraps,
                      .on_stream = signature->on_stream,
                      .is_captured = signature->is_captured};
}

op_signature label_to_signature(const op_label *label)
{
    return (op_signature){.count = label->count,
                          .number = label->short_number,
                          .root = (uint16_t)label->root,
                          .kind = label->kind < OP_KIND_END ? label->kind : 0,
                          .dtype = label->dtype,
                          .redop = label->redop,
                          .wraps = label->wraps != 0,
                          .on_stream = label->on_stream,
                          .is_captured = label->is_captured != 0};
}

const char *label_kind_name(const op_label *label)
{
    static const char *const names[] = {"create", "agree", "shrink", "grow"};
    if (label->kind >= LABEL_CREATE && label->kind <= LABEL_GROW)
        return names[label->kind - LABEL_CREATE];
    op_signature signature = label_to_signature(label);
    return signature_kind_name(&signature);
}

phrase label_name(const op_label *label)
{
    phrase out;
    op_signature signature = label_to_signature(label);
    snprintf(out.text, sizeof out.text, "%s",
             label->kind >= LABEL_CREATE ? label_kind_name(label)
                                         : signature_name(&signature, label->number).text);
    return out;
}

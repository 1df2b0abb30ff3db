#include "inspect/card.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/refusal.h"

#define CARD_NAME "belay-card"
#define CARD_LINK "/memfd:" CARD_NAME " (deleted)"
#define CARD_BYTES_MAX 32768
#define ANCESTORS_MAX 64

bool card_write(int *fd, const report_draft *draft)
{
    if (*fd < 0)
        *fd = fd_adopt(memfd_create(CARD_NAME, MFD_CLOEXEC));
    return *fd >= 0 && fchmod(*fd, S_IRUSR | S_IWUSR) == 0 &&
           pwrite(*fd, draft->bytes, draft->size, 0) == (ssize_t)draft->size;
}

/* ---- Reading /proc ---- */

typedef struct process_state {
    char letter;
    int parent; /* 0 if there is none, or the process is gone */
} process_state;

static process_state state_of(int pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = fd_adopt(open(text, O_RDONLY | O_CLOEXEC));
    ssize_t got = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
    fd_close(&fd);
    text[got < 0 ? 0 : got] = '\0';
    /* The program's name comes before, and may hold anything. */
    const char *end = strrchr(text, ')');
    if (!end || strlen(end) < sizeof ") S 1" - 1)
        return (process_state){0};
    return (process_state){end[2], (int)strtol(end + 4, NULL, 10)};
}

static bool is_own(int pid)
{
    char path[48];
    struct stat theirs;
    snprintf(path, sizeof path, "/proc/%d", pid);
    return stat(path, &theirs) == 0 && theirs.st_uid == geteuid();
}

static bool is_on_this_network(int pid)
{
    char path[48];
    struct stat theirs;
    struct stat ours;
    snprintf(path, sizeof path, "/proc/%d/ns/net", pid);
    return stat("/proc/thread-self/ns/net", &ours) != 0 ||
           (stat(path, &theirs) == 0 && theirs.st_ino == ours.st_ino);
}

static bool read_card(int folder, const char *name, report *card)
{
    char link[sizeof CARD_LINK];
    if (readlinkat(folder, name, link, sizeof link) != (ssize_t)sizeof link - 1 ||
        memcmp(link, CARD_LINK, sizeof link - 1) != 0)
        return false;

    /* The number may stand for another file by now. */
    char bytes[CARD_BYTES_MAX];
    int fd = fd_adopt(openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    ssize_t got = fd < 0 ? -1 : pread(fd, bytes, sizeof bytes, 0);
    fd_close(&fd);
    if (got < 0 || report_read(bytes, (size_t)got, SOURCE_CARD, card) != BELAY_OK)
        return false;
    if (card->is_whole && card->comm_count == 1)
        return true;
    report_free(card);
    return false;
}

static bool collect_from(int pid, report_pile *cards)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (!folder)
        return errno != ENOMEM;
    bool has_memory = true;
    for (const struct dirent *entry; has_memory && (entry = readdir(folder));) {
        report card;
        if (!read_card(dirfd(folder), entry->d_name, &card))
            continue;
        /* As it is seen from here: the process may be in a pid namespace of its own. */
        card.process.pid = pid;
        card.is_stopped = state_of(pid).letter == 'T';
        has_memory = pile_add(cards, &card);
    }
    closedir(folder);
    return has_memory;
}

static belay_status collect(report_pile *cards, bool on_this_network)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return refuse_errno("read /proc");
    bool has_memory = true;
    for (const struct dirent *entry; has_memory && (entry = readdir(processes));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && is_own(pid) && is_on_this_network(pid) == on_this_network)
            has_memory = collect_from(pid, cards);
    }
    closedir(processes);
    return has_memory ? BELAY_OK : refuse(BELAY_ERR_NO_MEMORY, "no memory for the list of jobs");
}

belay_status cards_collect(report_pile *cards)
{
    return collect(cards, true);
}

/* ---- Telling jobs apart ---- */

static bool are_linked(const report *a, const report *b)
{
    return a->process.id == b->process.id ||
           (a->process.launch_id && a->process.launch_id == b->process.launch_id) ||
           comm_records_match(&a->comms[0].is, &b->comms[0].is);
}

typedef struct kinship {
    size_t job; /* its first card */
    bool fits;  /* at that card */
} kinship;

static void find_jobs(const report_pile *cards, kinship *kin)
{
    for (size_t i = 0; i < cards->count; i++) {
        kin[i].job = i;
        for (size_t earlier = 0; earlier < i; earlier++) {
            size_t a = kin[earlier].job;
            size_t b = kin[i].job;
            if (a == b || !are_linked(&cards->reports[earlier], &cards->reports[i]))
                continue;
            for (size_t each = 0; each <= i; each++)
                if (kin[each].job == a || kin[each].job == b)
                    kin[each].job = a < b ? a : b;
        }
    }
}

static bool lists_pid(const char *list, int pid)
{
    for (char *end; *list; list = end + (*end == ',')) {
        if (strtol(list, &end, 10) == pid)
            return true;
        if (end == list)
            break;
    }
    return false;
}

typedef int (*name_comparison)(const char *a, const char *b);

static bool fits(const report *card, const char *choice, name_comparison compare)
{
    if (!choice || compare(card->comms[0].is.name, choice) == 0)
        return true;
    int pid = choice[strspn(choice, "0123456789,")] ? 0 : card->process.pid;
    for (int depth = 0; pid > 0 && depth < ANCESTORS_MAX; depth++, pid = state_of(pid).parent)
        if (lists_pid(choice, pid))
            return true;
    return false;
}

static belay_status refuse_several(const report_pile *cards, const kinship *kin, size_t jobs)
{
    refuse(BELAY_ERR_INVALID, "there are %zu jobs here; name one by a pid or a communicator", jobs);
    const char *separator = ":";
    for (size_t i = 0; i < cards->count; i++) {
        const comm_record *comm = &cards->reports[i].comms[0].is;
        const char *quote = comm->name[0] ? "\"" : "";
        if (!kin[i].fits)
            continue;
        refuse(BELAY_ERR_INVALID, "%s%s pid %d (%s%s%s%s%d rank%s)", refusal_reason(), separator,
               cards->reports[i].process.pid, quote, comm->name, quote, *quote ? ", " : "",
               comm->size, comm->size == 1 ? "" : "s");
        separator = ",";
    }
    return BELAY_ERR_INVALID;
}

static void keep_chosen(report_pile *cards, const kinship *kin)
{
    size_t kept = 0;
    for (size_t i = 0; i < cards->count; i++) {
        if (kin[kin[i].job].fits)
            cards->reports[kept++] = cards->reports[i];
        else
            report_free(&cards->reports[i]);
    }
    cards->count = kept;
}

static size_t mark_fitting_jobs(const report_pile *cards, kinship *kin, const char *choice,
                                name_comparison compare)
{
    size_t jobs = 0;
    for (size_t i = 0; i < cards->count; i++) {
        if (kin[kin[i].job].fits || !fits(&cards->reports[i], choice, compare))
            continue;
        kin[kin[i].job].fits = true;
        jobs++;
    }
    return jobs;
}

/* The pid of a fitting rank that cannot be called from here; or 0. */
static int find_elsewhere(const char *choice)
{
    report_pile cards = {0};
    int pid = 0;
    (void)collect(&cards, false);
    for (size_t i = 0; i < cards.count && !pid; i++)
        pid = fits(&cards.reports[i], choice, strcasecmp) ? cards.reports[i].process.pid : 0;
    pile_free(&cards);
    return pid;
}

static belay_status refuse_none(const char *choice)
{
    int pid = find_elsewhere(choice);
    if (pid)
        return refuse(BELAY_ERR_STALE,
                      "no job in this network namespace%s, but pid %d is a rank in another, as in "
                      "a container or under belay chaos; ask there, with nsenter",
                      choice ? " fits" : "", pid);
    if (choice)
        return refuse(BELAY_ERR_STALE,
                      "no job of yours on this host has the pid or communicator \"%.80s\"", choice);
    return refuse(BELAY_ERR_STALE,
                  "no job of yours has a rank on this host; only a job's owner can ask");
}

belay_status cards_choose_job(report_pile *cards, const char *choice)
{
    kinship *kin = calloc(cards->count + 1, sizeof *kin);
    if (!kin)
        return refuse(BELAY_ERR_NO_MEMORY, "no memory for the list of jobs");
    find_jobs(cards, kin);
    choice = choice && *choice ? choice : NULL;
    size_t jobs = mark_fitting_jobs(cards, kin, choice, strcmp);
    if (!jobs)
        jobs = mark_fitting_jobs(cards, kin, choice, strcasecmp);

    belay_status status = BELAY_OK;
    if (jobs == 1)
        keep_chosen(cards, kin);
    else
        status = jobs ? refuse_several(cards, kin, jobs) : refuse_none(choice);
    free(kin);
    return status;
}

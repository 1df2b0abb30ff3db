/* A seed makes a story: a group, its calls, its network and its faults. The auditor judges every
 * story, and all but a storm must also end well for those whom no fault has touched. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum genre {
    GENRE_HICCUPS,   /* brief faults: nobody is lost or blamed */
    GENRE_ONE_FAULT, /* one culprit, for the detectors and in the decisions */
    GENRE_DEATHS,    /* proved, or of fewer than half: the rest go on */
    GENRE_PARTITION, /* that lasts: the majority goes on */
    GENRE_STORM,     /* anything */
    GENRES
} genre;

extern const char *const genre_names[GENRES];

typedef struct story_result {
    genre genre;
    int size;
    int faults; /* that struck */
    int decisions;
    int lost;
    char objection[200]; /* or empty */
} story_result;

/* With a size of 0 the seed picks one, mostly small. */
story_result story_tell(uint64_t seed, int size, bool traces);

/* The options of a communicator, and the unique id. Include <belay.h>. */
#ifndef BELAY_CONFIG_H
#define BELAY_CONFIG_H

#include "token.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One thread at a time may change a config. */
typedef struct belay_config belay_config;

/* An empty config: BELAY_PEER_TIMEOUT and so on give the defaults. NULL if memory is short. */
belay_config *belay_config_new(void);
/* Sets an option by name ("peer_timeout", "500ms"). A bad name or value changes nothing. */
belay_status belay_config_set(belay_config *config, const char *name, const char *value);
/* Writes, as text, the value that belay_comm_create would use. config may be NULL. A secret is
 * never given out: it reads as where it comes from. */
belay_status belay_config_get(const belay_config *config, const char *name, char *value,
                              size_t capacity);
/* config may be NULL. */
void belay_config_free(belay_config *config);

/* Where the ranks meet, and their secret: send it to them as you would a password. */
typedef struct belay_unique_id {
    char bytes[128];
} belay_unique_id;

/* Makes an id for one communicator. The calling process must go on to create a rank of it. */
belay_status belay_unique_id_new(belay_unique_id *id);
/* The same, at the `rails` and `ports` of that config, which may be NULL. */
belay_status belay_unique_id_new_with(const belay_config *config, belay_unique_id *id);
/* Takes the place of the options `root` and `secret`. */
belay_status belay_config_set_unique_id(belay_config *config, const belay_unique_id *id);

#ifdef __cplusplus
}
#endif

#endif

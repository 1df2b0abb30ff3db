/* Runs the ledger's host operations over the links: the collectives one after another, and the
 * sends and receives beside them. It is a part of the engine,
 * and everything happens with the engine lock held. */
#pragma once

#include "link/links.h"
#include "progress/ledger.h"

typedef struct executor executor;

/* After links_attach; takes no lock. The scope reclaims it. */
belay_status executor_new(abort_scope *scope, const roster *ranks, ledger *operations, links *peers,
                          executor **made);
engine_part *executor_part(executor *self);

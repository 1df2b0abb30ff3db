/* A watchdog's state, and the callbacks that join its parts to each other: the detector, the
 * trunks, the pledges and the rider. For watchdog.c, which drives them. Control loop only. */
#pragma once

#include "watchdog/detector.h"
#include "watchdog/life.h"
#include "watchdog/netlink.h"
#include "watchdog/patrol.h"
#include "watchdog/picture.h"
#include "watchdog/pledges.h"
#include "watchdog/trunk.h"
#include "watchdog/watchdog.h"

typedef struct watched {
    trunk *trunk;
    const life_page *life;
} watched;

struct watchdog {
    watchdog_plan plan;
    trunk_plan trunk_plan;
    detector detector;
    watched *peers; /* per rank */
    pledges *pledges;
    rider *rider;
    nanos rider_judges_at;
    picture picture;
    nanos now;
    nanos started_at;
    nanos moved_at;
    bool is_started;
    bool is_created;
    belay_status trouble;
    int troubled_peer;

    abort_part part;
    referee referee;
    loop_task attention;
    patrol_stop stop;
    netlink_listener netlink;
    struct event *rdma_events;

    loop_task *connected;
    loop_task *stopped;
    nanos stop_at;
};

/* Fills in dog->trunk_plan. `wake` and `settle` are the two ends of every event. */
void wiring_plan_trunks(watchdog *dog, void (*wake)(void *dog), void (*settle)(void *dog));
detector_port wiring_detector_port(watchdog *dog);
/* After wiring_plan_trunks. NULL if memory is short. */
pledges *wiring_open_pledges(watchdog *dog);

/* Finds the trunk, or opens it. NULL if memory is short, which is noted as trouble. */
trunk *wiring_trunk_to(watchdog *dog, int peer);
void wiring_each_trunk(watchdog *dog, void (*act)(trunk *trunk));

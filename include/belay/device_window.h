/* A window as a kernel gets it. It includes nothing, so that NVRTC can read it. */
#ifndef BELAY_DEVICE_WINDOW_H
#define BELAY_DEVICE_WINDOW_H

/* A plain value of 64 bytes from belay_window_get_handle: pass it to a kernel by value. */
typedef struct belay_device_window {
    void *base; /* this rank's memory */
    unsigned long long bytes;
    int rank;
    int size;
    int signals;
    int reserved; /* 0 */
    unsigned long long opaque[4];
} belay_device_window;

#endif

#include "transport/tcp_stream.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

void stream_note_written(struct iovec unsent[2], size_t bytes)
{
    for (size_t i = 0; i < 2 && bytes > 0; i++) {
        size_t part = bytes < unsent[i].iov_len ? bytes : unsent[i].iov_len;
        unsent[i].iov_base = (char *)unsent[i].iov_base + part;
        unsent[i].iov_len -= part;
        bytes -= part;
    }
}

wire_pulse stream_pulse(int fd, uint64_t bytes_written)
{
    wire_pulse pulse = {0};
    int unconfirmed;
    if (ioctl(fd, SIOCOUTQ, &unconfirmed) == 0) {
        pulse.progress = bytes_written - (uint64_t)unconfirmed;
        pulse.is_drained = unconfirmed == 0;
    }

    struct tcp_info info;
    socklen_t length = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0)
        pulse.is_stuck = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    return pulse;
}

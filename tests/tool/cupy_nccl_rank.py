"""One of two ranks that use CuPy's NCCL binding. The argument names a file for the unique id."""

import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import nccl

RANK = int(os.environ["BELAY_RANK"])
COUNT = 1000
FLOAT = nccl.NCCL_FLOAT32


def share_id(path: Path) -> Any:
    if RANK == 0:
        path.with_suffix(".new").write_bytes(pickle.dumps(nccl.get_unique_id()))
        path.with_suffix(".new").rename(path)
    while not path.exists():
        time.sleep(0.01)
    return pickle.loads(path.read_bytes())


def main() -> None:
    comm = nccl.NcclCommunicator(2, share_id(Path(sys.argv[1])), RANK)
    assert (comm.rank_id(), comm.size(), comm.device_id()) == (RANK, 2, 0)
    inputs = [np.arange(COUNT, dtype=np.float32) * (rank + 1) for rank in range(2)]
    total = inputs[0] + inputs[1]
    source, output = cupy.asarray(inputs[RANK]), cupy.empty(2 * COUNT, np.float32)
    send, recv, stream = source.data.ptr, output.data.ptr, cupy.cuda.get_current_stream().ptr

    def expect(values: Any) -> None:
        np.testing.assert_array_equal(output.get()[: len(values)], values)
        comm.check_async_error()

    comm.allReduce(send, recv, COUNT, FLOAT, nccl.NCCL_SUM, stream)
    expect(total)
    comm.broadcast(send, recv, COUNT, FLOAT, 0, stream)
    expect(inputs[0])
    comm.reduce(send, recv, COUNT, FLOAT, nccl.NCCL_MAX, 1, stream)
    expect(inputs[RANK])
    comm.reduceScatter(send, recv, COUNT // 2, FLOAT, nccl.NCCL_SUM, stream)
    expect(total.reshape(2, -1)[RANK])
    comm.allGather(send, recv, COUNT, FLOAT, stream)
    expect(np.concatenate(inputs))
    nccl.groupStart()
    comm.send(send, COUNT, FLOAT, 1 - RANK, stream)
    comm.recv(recv, COUNT, FLOAT, 1 - RANK, stream)
    nccl.groupEnd()
    expect(inputs[1 - RANK])
    comm.destroy()
    print("all results are right")


main()

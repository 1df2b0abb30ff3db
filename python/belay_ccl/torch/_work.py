"""Runs a plan, as PyTorch's Work. Any thread may use one."""

from __future__ import annotations

import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .. import BelayError, Communicator, DeadlineError, Token, group
from ._channel import Channel
from ._guard import hand_over
from ._plan import Plan


class Work(dist.Work):
    """Until it is started, as in an open batch, there is nothing to wait for."""

    _channel: Channel

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self._tokens: list[Token[None]] = []
        self._stream: torch.cuda.Stream | None = None
        self._event: torch.cuda.Event | None = None
        self._future: torch.futures.Future[Any] | None = None
        self._finishing = threading.Lock()

    def start(self, channel: Channel, is_async: bool, lane: object = None) -> Work:
        self._channel = channel
        if channel.comm.device is not None:
            self._start_on_stream(is_async, lane)
            return self
        self._tokens = [channel.post(post, None) for post in self.plan.posts]
        self.plan.posts.clear()
        if is_async and self.plan.used_afterwards:
            self.get_future()  # the outputs are filled in also if nobody waits
        return self

    def follow(self, channel: Channel, tokens: list[Token[None]]) -> Work:
        """Stands for tokens that the host waits for."""
        self._channel, self._tokens = channel, tokens
        return self

    def _start_on_stream(self, is_async: bool, lane: object) -> None:
        plan, channel = self.plan, self._channel
        stream = current = torch.cuda.current_stream(plan.device)
        if is_async:
            stream = channel.stream(lane)
            stream.wait_stream(current)
        plan.is_lent = not is_async
        posts = [self._post_together] if plan.has_transfers else plan.posts
        self._tokens = [channel.post(post, stream) for post in posts]
        plan.posts.clear()
        if plan.afterwards:
            with torch.cuda.stream(stream):
                for tensor in plan.used_afterwards:
                    tensor.record_stream(stream)
                self._finish()
        self._stream, self._event = stream, stream.record_event()
        if not is_async:
            hand_over(self._tokens, self._channel)

    def _post_together(self, comm: Communicator, stream: torch.cuda.Stream) -> Token[None]:
        with group() as token:
            for post in self.plan.posts:
                post(comm, stream=stream)
        return token

    def _finish(self) -> None:
        if not self.plan.afterwards:
            return
        with self._finishing, torch.inference_mode():  # which may write to every kind of tensor
            for action in self.plan.afterwards:
                action()
            self.plan.afterwards.clear()
            self.plan.used_afterwards.clear()

    def confirm(self, seconds: float | None = None) -> bool:
        """Waits on the host, and raises the error. False if the time passes first."""
        if not all(self._channel.wait(token, seconds) for token in self._tokens):
            return False
        try:
            if self._tokens:
                self._finish()
        except BelayError as error:
            raise self._channel.explain(error) from None
        return True

    # ---- What PyTorch calls ----

    def wait(self, timeout: timedelta | None = None) -> bool:
        """On a GPU, the host waits only if there is a timeout, as with NCCL."""
        seconds = timeout.total_seconds() if timeout and timeout > timedelta(0) else None
        if self._event is None or seconds:
            if not self.confirm(seconds):
                message = f"the operation has not ended within {seconds} s, and goes on"
                raise self._channel.explain(DeadlineError(message))
        elif not self.confirm(0):
            hand_over(self._tokens, self._channel)
        if self._event is not None:
            torch.cuda.current_stream(self.plan.device).wait_event(self._event)
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        if not all(token.done() for token in self._tokens):
            return False
        if self._event is None:
            return self.confirm()
        # A program that polls may use the output without a wait.
        return self.confirm() and bool(self._event.query())

    def is_success(self) -> bool:
        return all(token.done() and not token.exception() for token in self._tokens)

    def exception(self) -> BelayError | None:
        errors = (token.exception() for token in self._tokens)
        return next((self._channel.explain(error) for error in errors if error), None)

    def result(self) -> list[torch.Tensor]:
        return self.plan.results

    def get_future(self) -> torch.futures.Future[Any]:
        if self._future is None:
            stream = self._stream
            self._future = self._host_future() if stream is None else self._stream_future(stream)
        return self._future

    def _stream_future(self, stream: torch.cuda.Stream) -> torch.futures.Future[Any]:
        future: torch.futures.Future[Any] = torch.futures.Future(devices=[stream.device])
        with torch.cuda.stream(stream):
            future.set_result(self.plan.results)
        hand_over(self._tokens, self._channel)
        return future

    def _host_future(self) -> torch.futures.Future[Any]:
        def outcome(_: object) -> list[torch.Tensor]:
            self.confirm()
            return self.plan.results

        def await_next(latest: Token[None] | None = None) -> None:
            if token := next(unfinished, None):
                token.add_done_callback(await_next)
            elif latest:
                _complete_apart(ended)
            else:
                ended.set_result(None)

        # C++ takes what set_exception gives for a value; only a callback that raises is an error.
        ended: torch.futures.Future[None] = torch.futures.Future()
        future = ended.then(outcome)
        unfinished = (token for token in self._tokens if not token.done())
        await_next()
        return future


def _complete_apart(future: torch.futures.Future[None]) -> None:
    """Not on the thread that all tokens share: a callback may wait for another future, as those of
    PowerSGD do."""
    try:
        threading.Thread(target=future.set_result, args=[None], daemon=False).start()
    except RuntimeError:  # the interpreter is leaving, or there is no thread to be had
        future.set_result(None)

"""Runs another program within limits of time and output, and ends it together with whatever it started."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_KEPT_OF_STDERR = 2_000
_POLL_SECONDS = 0.1


class TooSlow(Exception):
    """The program did not answer in time."""


class TooMuchOutput(Exception):
    """The program printed more than it may."""


class Process:
    """Starts the program. Close it, however the exchange ends."""

    def __init__(self, arguments: Sequence[str], folder: Path | str, environment: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            arguments, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=environment, start_new_session=True
        )
        self._stderr_tail = b""

    def exchange(
        self, message: bytes, seconds: float, most_bytes: int, *, one_line: bool = False, limits_stderr: bool = False
    ) -> bytes:
        """Sends `message`, and reads one line or else all that is printed. `communicate` has no limit of size."""
        stdin, stdout, stderr = self._process.stdin, self._process.stdout, self._process.stderr
        assert stdin and stdout and stderr  # noqa: PT018
        os.set_blocking(stdin.fileno(), False)
        deadline, unsent, printed = time.monotonic() + seconds, memoryview(message), bytearray()
        with selectors.DefaultSelector() as pipes:
            pipes.register(stdin, selectors.EVENT_WRITE)
            pipes.register(stdout, selectors.EVENT_READ)
            pipes.register(stderr, selectors.EVENT_READ)
            while pipes.get_map():
                # Something that it started may keep the pipes open after it has ended.
                has_ended = self._process.poll() is not None
                if not (ready := pipes.select(0 if has_ended else _POLL_SECONDS)) and has_ended:
                    break
                for key, _ in ready:
                    if key.fileobj is stdin:
                        if not (unsent := _send(key.fd, unsent)):
                            pipes.unregister(stdin)
                            if not one_line:
                                stdin.close()
                    elif not (chunk := os.read(key.fd, 65_536)):
                        pipes.unregister(key.fileobj)
                    elif key.fileobj is stdout:
                        printed += chunk
                    else:
                        self._stderr_tail = (self._stderr_tail + chunk)[-_KEPT_OF_STDERR:]
                        most_bytes -= len(chunk) if limits_stderr else 0
                if len(printed) > most_bytes:
                    raise TooMuchOutput
                if time.monotonic() > deadline:
                    raise TooSlow
                if one_line and printed.endswith(b"\n"):
                    return bytes(printed)
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise TooSlow from None
        return bytes(printed)

    @property
    def code(self) -> int | None:
        return self._process.returncode

    @property
    def last_error_line(self) -> str:
        return self._stderr_tail.decode(errors="replace").strip().rpartition("\n")[2]

    @property
    def ending(self) -> str:
        return f"it exited with code {self.code}" + (f" after: {self.last_error_line}" if self.last_error_line else "")

    def kill(self) -> None:
        """Unlike `close`, it is safe while another thread is in `exchange`."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        with self._process:  # closes the pipes, and waits
            self.kill()


def _send(pipe: int, unsent: memoryview) -> memoryview:
    """Gives what is still to send. A program need not read its input."""
    try:
        return unsent[os.write(pipe, unsent) :]
    except BrokenPipeError:
        return unsent[:0]

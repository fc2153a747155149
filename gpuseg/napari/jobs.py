"""One job at a time, off the interface's thread, with its progress and its outcome."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QApplication, QGridLayout, QLabel, QProgressBar, QPushButton, QWidget

from gpuseg.backend.progress import reporting

_POLL_MS = 30


class Job(NamedTuple):
    work: Callable[[], Any]  # On another thread, so it touches no layer or widget.
    finish: Callable[[Any], str]  # It shows the outcome, and returns a line about it.


class Runner(QWidget):  # type: ignore[misc]
    """The progress bar, the Cancel button and the one line of messages."""

    busy = Signal(bool)

    def __init__(self) -> None:
        super().__init__()
        self.bar, self.cancel, self.message = QProgressBar(), QPushButton("Cancel"), QLabel()
        self.message.setWordWrap(True)
        self.message.setTextFormat(Qt.TextFormat.PlainText)  # Layers' names are never markup.
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.bar, 0, 0)
        grid.addWidget(self.cancel, 0, 1)
        grid.addWidget(self.message, 1, 0, 1, 2)

        self._thread = ThreadPoolExecutor(1, "gpuseg")
        self._running: tuple[Job, Future[Any]] | None = None
        self._waiting: Callable[[], Job] | None = None
        self._steps: dict[bool, tuple[str, int, int]] = {}  # By whether they count frames.
        self._is_cancelled = cancelled = threading.Event()
        self._timer = QTimer(self, interval=_POLL_MS, timeout=self._poll)
        self.cancel.clicked.connect(self._cancel)
        self.destroyed.connect(lambda: cancelled.set())
        QApplication.instance().aboutToQuit.connect(self._cancel)
        self._set_busy(False)

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    def start(self, prepare: Callable[[], Job]) -> None:
        """Read the interface with `prepare`, and run its job. Only the latest one waits its turn."""
        if self.is_busy:
            self._waiting = prepare
        else:
            self.attempt(lambda: self._submit(prepare()))

    def attempt(self, action: Callable[[], str]) -> None:
        """Show the line that `action` returns, or else its error."""
        try:
            line, style = action(), ""
        except CancelledError:
            line, style = "Cancelled.", ""
        except Exception as error:  # A layer's data can come from any library.
            logging.getLogger("gpuseg").debug("a job failed", exc_info=True)
            line, style = str(error) or type(error).__name__, "color: #e0605a"
        self.message.setText(line)
        self.message.setStyleSheet(style)

    def _submit(self, job: Job) -> str:
        steps, is_cancelled = self._steps, self._is_cancelled

        def follow(step: str, done: int, total: int) -> None:
            if is_cancelled.is_set():
                raise CancelledError
            steps[step == "frames"] = step, done, total

        def work() -> Any:
            with reporting(follow):
                return job.work()

        steps.clear()
        is_cancelled.clear()
        self._running = job, self._thread.submit(work)
        self._set_busy(True)
        return "Working..."

    def _poll(self) -> None:
        assert self._running is not None
        job, future = self._running
        if future.done():
            self._running = None
            self._set_busy(False)
            is_wanted = not self._is_cancelled.is_set()
            self.attempt(lambda: job.finish(future.result()) if is_wanted else "Cancelled.")
            if (prepare := self._waiting) is not None:
                self._waiting = None
                self.start(prepare)
        elif self._steps and not self._is_cancelled.is_set():
            step, done, total = self._steps.get(True) or self._steps[False]
            self.bar.setRange(0, total if total > 1 else 0)
            self.bar.setValue(done)
            self.message.setText(f"Working: {self._steps.get(False, [step])[0]}...")

    def _cancel(self) -> None:
        self._is_cancelled.set()
        self._waiting = None
        self.message.setText("Cancelling...")

    def _set_busy(self, is_busy: bool) -> None:
        self.bar.setRange(0, 0 if is_busy else 1)
        self.bar.reset()
        self.cancel.setEnabled(is_busy)
        (self._timer.start if is_busy else self._timer.stop)()
        self.busy.emit(is_busy)

"""One job at a time, off the interface's thread, with its progress and its outcome."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QApplication, QFormLayout, QLabel, QProgressBar, QPushButton, QWidget

from gpuseg.backend.progress import reporting


class Job(NamedTuple):
    work: Callable[[], Any]  # On another thread, so it touches no layer or widget.
    finish: Callable[[Any], str]  # It shows the outcome, and returns a line about it.


class Runner(QWidget):  # type: ignore[misc]
    """The progress bar, the Cancel button and the one message."""

    busy = Signal(bool)

    def __init__(self) -> None:
        super().__init__()
        self.bar, self.cancel = QProgressBar(), QPushButton("Cancel", clicked=self.stop)
        self.message = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        rows = QFormLayout(self)
        rows.addRow(self.cancel, self.bar)
        rows.addRow(self.message)
        self._thread = ThreadPoolExecutor(1, "gpuseg")
        self._waiting: Callable[[], Job] | None = None
        self._steps: dict[bool, tuple[str, int, int]] = {}  # By whether they count frames.
        self._cancelled = threading.Event()
        self._timer = QTimer(self, interval=30, timeout=self._poll)
        QApplication.instance().aboutToQuit.connect(self.stop)
        self._set_busy(False)

    def start(self, prepare: Callable[[], Job]) -> None:
        """Read the interface with `prepare`, and run its job. Only the latest waits its turn."""
        self._waiting = prepare if self.is_busy else None
        if not self.is_busy:
            self.attempt(lambda: self._submit(prepare()))

    def attempt(self, action: Callable[[], str]) -> None:
        """Show the line that `action` returns, or else its error."""
        try:
            line, style = action(), ""
        except Exception as error:  # A layer's data can come from any library.
            logging.getLogger("gpuseg").debug("a job failed", exc_info=True)
            line, style = str(error) or type(error).__name__, "color: #e0605a"
        self.message.setText(line)
        self.message.setStyleSheet(style)

    def _submit(self, job: Job) -> str:
        def follow(step: str, done: int, total: int) -> None:
            if self._cancelled.is_set():
                raise CancelledError
            self._steps[step == "frames"] = step, done, total

        self._steps.clear()
        self._cancelled.clear()
        self._finish = job.finish
        self._future: Future[Any] = self._thread.submit(reporting(follow)(job.work))
        self._set_busy(True)
        return "Working..."

    def _poll(self) -> None:
        is_wanted = not self._cancelled.is_set()
        if self._future.done():
            self._set_busy(False)
            self.attempt(lambda: self._finish(self._future.result()) if is_wanted else "Cancelled.")
            if self._waiting is not None:
                self.start(self._waiting)
        elif self._steps and is_wanted:
            step, done, total = self._steps.get(True) or self._steps[False]
            self.bar.setRange(0, total if total > 1 else 0)
            self.bar.setValue(done)
            self.message.setText(f"Working: {self._steps.get(False, [step])[0]}...")

    def stop(self) -> None:
        self._cancelled.set()
        self._waiting = None
        self.message.setText("Cancelling..." if self.is_busy else "")

    def _set_busy(self, is_busy: bool) -> None:
        self.is_busy: bool = is_busy
        self.bar.setRange(0, 0 if is_busy else 1)
        self.bar.reset()
        self.cancel.setEnabled(is_busy)
        (self._timer.start if is_busy else self._timer.stop)()
        self.busy.emit(is_busy)

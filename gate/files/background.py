"""Call a function that releases the interpreter's lock, such as one that does I/O, beside the caller's work."""

from collections.abc import Callable
from threading import Thread


class BackgroundCall[T]:
    """Calls `function` on a thread. Importing `concurrent.futures` would take as long as a small project's I/O."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._error: BaseException | None = None
        self._thread = Thread(target=self._call_function, args=(function,), daemon=True)
        self._thread.start()

    def _call_function(self, function: Callable[[], T]) -> None:
        try:
            self._result = function()
        except BaseException as error:
            self._error = error

    def get_result(self) -> T:
        """Wait for the call, and return its result or raise its error."""
        self._thread.join()
        if self._error:
            raise self._error
        return self._result

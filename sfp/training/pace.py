"""How often unfinished work is saved. A hundred jobs may be saving to one shared file system."""

import time
from collections.abc import Callable

LEAST_SECONDS = 60
BYTES_PER_SECOND = 2e6  # on average, from one run
SHARE_OF_TIME = 0.02


class Pace:
    """Saves every `seconds`. Given None, it saves as often as the limits above allow."""

    def __init__(self, seconds: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds = seconds
        self.clock = clock
        self.last_save = clock()
        self.interval = LEAST_SECONDS if seconds is None else seconds

    def save_if_due(self, save: Callable[[], None], size: Callable[[], int]) -> None:
        """Call `save` if it is time. `size` returns the bytes that it would write."""
        now = self.clock()
        if now - self.last_save < self.interval:
            return
        if self.seconds is None:
            self.interval = max(self.interval, size() / BYTES_PER_SECOND)
            if now - self.last_save < self.interval:
                return
        save()
        self.last_save = self.clock()
        if self.seconds is None:
            seconds_to_save = self.last_save - now
            self.interval = max(LEAST_SECONDS, seconds_to_save / SHARE_OF_TIME)

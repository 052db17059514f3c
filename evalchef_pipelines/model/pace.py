"""What labels cost in people's time."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class LabelPace:
    seconds: float = 30.0
    timed: int = 0
    """The labels that `seconds` is the median of. With 0, it is an assumption."""

    def minutes(self, labels: int) -> int:
        """Rounded up."""
        return max(math.ceil(labels * self.seconds / 60), min(labels, 1))

"""Fresh answers from the user's app, and what a comparison makes of them.

Replay(store, run, limit, progress, notify).answers() and .preferences() -> Replayed    # the paid steps
parts_judged_whole(store)             # the other parts of suites and replays are judged only as far as needed
rows_for(store, spec) -> Loaded
ask_again(store, arm), check_arms(store), estimate_replay(store, limit=None)
"""

from typing import TYPE_CHECKING

from evalchef_pipelines.lazy import loader

if TYPE_CHECKING:
    from evalchef_pipelines.replay.arms import ask_again, check_arms
    from evalchef_pipelines.replay.deciding import rows_for
    from evalchef_pipelines.replay.estimating import estimate_arms, estimate_replay
    from evalchef_pipelines.replay.plan import parts_judged_whole
    from evalchef_pipelines.replay.running import Replay, Replayed, prefer_recorded
else:
    __getattr__ = loader(__name__)

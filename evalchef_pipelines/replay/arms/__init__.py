"""The four kinds of arm, behind one way of asking them. Names load on first use, so `gate` needs no HTTP client."""

from typing import TYPE_CHECKING

from evalchef_pipelines.lazy import loader

if TYPE_CHECKING:
    from evalchef_pipelines.replay.arms.asking import ArmClient
    from evalchef_pipelines.replay.arms.checking import check_arms
    from evalchef_pipelines.replay.arms.definition import ask_again, definition_of
    from evalchef_pipelines.replay.arms.replies import ArmInput, ArmReply
else:
    __getattr__ = loader(__name__)

__all__ = ["ArmClient", "ArmInput", "ArmReply", "ask_again", "check_arms", "definition_of"]

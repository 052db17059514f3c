"""Whether a project has got past the rubric that `init` gave it."""

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.approvals import approval_of
from evalchef_pipelines.config.judging import Judge
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.scaffold.packs import BUILT_IN, RUBRIC


def has_own_rubric(project: Project) -> bool:
    """One that somebody wrote, edited or approved."""
    judge = project.config.judge
    path = project.path(judge.rubric if judge else Judge.model_fields["rubric"].default)
    if not path.is_file():
        return False
    starters = (read_text(starter) for starter in BUILT_IN.glob(f"*/{RUBRIC}"))
    return approval_of(project, "rubric") is not None or read_text(path) not in starters

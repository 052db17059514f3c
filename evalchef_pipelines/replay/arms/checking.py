"""Whether an arm could be asked. None is."""

import shutil
from contextlib import closing

from evalchef_pipelines.config import CONFIG_FILE, Project
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.llm import check_model
from evalchef_pipelines.replay.arms.definition import arm_named, definition_of, is_untracked, prompt_of
from evalchef_pipelines.replay.arms.endpoint import HttpApp
from evalchef_pipelines.replay.arms.processes import PythonApp
from evalchef_pipelines.replay.arms.templates import BUILT_IN, names_in
from evalchef_pipelines.store import Store


def check_placeholders(project: Project, name: str) -> None:
    arm, config = arm_named(project, name), project.config
    sources = [source for source in (config.suite, config.traffic) if source]
    known = [*BUILT_IN, *(column for source in sources for column in (*source.columns.slices, *source.fields))]
    where = arm.prompt or f"[arms.{name}] request"
    used = list(names_in(arm.request if arm.http else prompt_of(project, arm)))
    if unknown := [placeholder for placeholder in used if placeholder not in known]:
        raise InputError(
            f"{where} has {{{{{unknown[0]}}}}}, which has no value. {suggest(unknown[0], known, 'It can have')} "
            "To use another column, list it under `fields`."
        )
    if arm.http and not used:
        raise InputError(f'{where} never uses the input. Write it as in request = {{ question = "{{{{input}}}}" }}.')


def check_arm(store: Store, name: str) -> list[str]:
    project = store.project
    arm = arm_named(project, name)
    definition_of(store, name)
    check_placeholders(project, name)
    if arm.model:
        return check_model(project, arm.model, params=arm.params)
    if arm.python:
        PythonApp(project, arm).check()
    elif arm.command:
        program = arm.command[0]
        if not shutil.which(project.root / program if "/" in program else program):
            raise InputError(
                f'{CONFIG_FILE}: [arms.{name}] command: "{program}" is not a program that can be run. Check its '
                'path and that it is executable, and give each argument by itself, as in ["python", "ask.py"].'
            )
    else:
        with closing(HttpApp(arm)) as app:
            app.open()
    notes = []
    if arm.max_cost_usd is None:
        notes.append("has no max_cost_usd, so whatever it spends is outside the cap. If it is free, set 0.")
    if is_untracked(store, name):
        unseen = "was last asked by a release that did not see which files it opens, and " * bool(arm.python)
        notes.append(
            f"{unseen}has no version or files, so its cached answers may outlive a change to the app. Set either."
        )
    return [f"[arms.{name}] {note}" for note in notes]


def check_arms(store: Store) -> list[str]:
    """Notes for `doctor`. Raises when an arm could not be asked; asks none."""
    return [note for name in store.project.config.arms for note in check_arm(store, name)]

"""Fine-tunes a small pretrained encoder on the judge's verdicts."""

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evalchef_pipelines.judging.encoders import Encoder, batches
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.ladder.rungs import Floats, Verdicts, folds

DEFAULT_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"

_EPOCHS = 3
_ROWS_A_STEP = 16
_STEPS_SORTED_TOGETHER = 8
_LEARNING_RATE = 1e-4
_WARM_UP = 0.1


def fine_tune(base: Encoder, answers: Sequence[Answer], passed: Verdicts) -> Encoder:
    """Trains a copy. The settings are fixed, so that no held-out row helps to choose them."""
    import torch

    torch.manual_seed(0)
    tuned = Encoder(base.tokenizer, copy.deepcopy(base.model).train())
    # Word vectors are half of a small encoder's weights, and a few thousand rows cannot better them.
    tuned.model.get_input_embeddings().requires_grad_(False)
    weights = [weight for weight in tuned.model.parameters() if weight.requires_grad]
    steps, optimiser = _steps(answers), torch.optim.AdamW(weights, _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda done: min((done + 1) / (_WARM_UP * len(steps)), 1 - done / len(steps))
    )
    for rows in steps:
        logits = tuned.logits([answers[row] for row in rows])
        torch.nn.functional.binary_cross_entropy_with_logits(logits, logits.new_tensor(passed[rows] * 1.0)).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    tuned.model.eval()
    return tuned


def _steps(answers: Sequence[Answer]) -> list[list[int]]:
    rng, size, steps = np.random.default_rng(0), _ROWS_A_STEP * _STEPS_SORTED_TOGETHER, []
    for _ in range(_EPOCHS):
        order = rng.permutation(len(answers)).tolist()
        pools = (order[start : start + size] for start in range(0, len(order), size))
        epoch = [rows for pool in pools for rows in batches(answers, pool, _ROWS_A_STEP)]
        steps += [epoch[index] for index in rng.permutation(len(epoch))]
    return steps


def held_out_tuned_scores(
    base: Encoder, answers: Sequence[Answer], passed: Verdicts, groups: NDArray[np.intp]
) -> Floats:
    """Each row's score from an encoder that saw nothing of its conversation."""
    scores = np.zeros(len(answers))
    for train, test in folds(groups):
        tuned = fine_tune(base, [answers[row] for row in train], passed[train])
        scores[test] = tuned.scores([answers[row] for row in test])
    return scores

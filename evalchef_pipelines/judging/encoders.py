"""Scores from a neural encoder: a linear model on embeddings, or a fine-tuned encoder. Over 0 is a pass."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from evalchef_pipelines.errors import InputError, UnavailableError
from evalchef_pipelines.judging.verdict import Answer
from evalchef_pipelines.model.inputs import question_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MOST_TOKENS = 256
_ROWS_A_BATCH = 32
_MOST_CHARACTERS = 16 * MOST_TOKENS


def texts_to_embed(answer: Answer) -> tuple[str, str]:
    """The answer, and what it should agree with."""
    return question_of(answer.output), question_of(answer.reference or answer.input)


def embedded(answers: Sequence[Answer], embed: Callable[[Sequence[str]], Any]) -> "NDArray[np.float32]":
    """Each answer's vector, and how near it lies to what it should agree with."""
    import numpy as np

    outputs, others = map(embed, zip(*map(texts_to_embed, answers), strict=True))
    return np.column_stack([outputs, (outputs * others).sum(axis=1)])


@dataclass(frozen=True)
class Encoder:
    """Reads the question, reference and passages as one text, and the answer as a second."""

    tokenizer: Any
    model: Any

    @staticmethod
    def load(source: str | Path) -> "Encoder":
        """From a folder or the Hugging Face hub. It reads only safetensors, and runs none of a model's own code."""
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # or it asks the hub to convert a pickle
        try:
            import torch
            import transformers
        except ImportError:
            raise InputError('The rung fine_tuned needs an extra: pip install "evalchef-pipelines[finetune]"') from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)  # for a new head, and for dropout
        try:
            model = transformers.AutoModelForSequenceClassification.from_pretrained(
                source,
                num_labels=1,
                ignore_mismatched_sizes=True,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError) as error:
            problem = InputError if Path(source).is_dir() else UnavailableError
            raise problem(
                f"The encoder {source} cannot be loaded: {str(error).splitlines()[0]} "
                "For --encoder, name a model on the Hugging Face hub, or a folder, that has safetensors weights."
            ) from None
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        return Encoder(tokenizer, model.to(device).eval())

    def logits(self, answers: Sequence[Answer]) -> Any:
        first, second = map(list, zip(*map(_pair, answers), strict=True))
        tokens = self.tokenizer(
            first, second, truncation=True, max_length=MOST_TOKENS, padding=True, return_tensors="pt"
        )
        return self.model(**tokens.to(self.model.device)).logits[:, 0]

    def scores(self, answers: Sequence[Answer]) -> "NDArray[np.float64]":
        import numpy as np
        import torch

        scores = np.zeros(len(answers))
        with torch.inference_mode():
            for rows in batches(answers, range(len(answers)), _ROWS_A_BATCH):
                scores[rows] = self.logits([answers[row] for row in rows]).tolist()
        return scores

    def reads_whole(self, answer: Answer) -> bool:
        """A fault may lie in the part of an answer that was cut off. Truncation leaves each text half of the room."""
        output = answer.output or ""
        return len(output) <= _MOST_CHARACTERS and len(self.tokenizer.tokenize(output)) < MOST_TOKENS // 2 - 2

    def files(self) -> dict[str, bytes]:
        """Rounds the weights to 16 bits for good, so that what is scored from now on is what was saved."""
        with TemporaryDirectory() as folder:
            self.model.half().save_pretrained(folder)
            self.model.float()
            self.tokenizer.save_pretrained(folder)
            return _files_in(Path(folder))


def _pair(answer: Answer) -> tuple[str, str]:
    known = filter(None, (question_of(answer.input), answer.reference, *(answer.context or ())))
    return " | ".join(known)[:_MOST_CHARACTERS], (answer.output or "")[:_MOST_CHARACTERS]


def batches(answers: Sequence[Answer], rows: Sequence[int], size: int) -> Iterator[list[int]]:
    """Of rows alike in length, which need little padding."""
    by_length = sorted(rows, key=lambda row: sum(map(len, _pair(answers[row]))))
    return (by_length[start : start + size] for start in range(0, len(by_length), size))


def _files_in(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def hash_of(files: Mapping[str, bytes]) -> str:
    """Line ends are left out of text files, since git may change them."""
    total = hashlib.sha256()
    for name, content in sorted(files.items()):
        is_binary = name.endswith(".safetensors")
        total.update(name.encode() + hashlib.sha256(content if is_binary else content.replace(b"\r\n", b"\n")).digest())
    return total.hexdigest()


@lru_cache(maxsize=1)
def adopted_encoder(folder: Path, sha256: str) -> Encoder:
    if hash_of(_files_in(folder)) != sha256:
        raise InputError(
            f"{folder} is missing, or does not hold the weights that were adopted. Put them back, run "
            "`evalchef ladder --adopt fine_tuned`, or remove [judge] first_tier."
        )
    return Encoder.load(folder)

"""A small embedding model that runs on this machine, for nothing."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evalchef_pipelines.config import Project
from evalchef_pipelines.errors import InputError, UnavailableError

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"

_MINILM_FILES = ("tokenizer.json", "onnx/model.onnx")
_MINILM_TOKENS = 256
_MINILM_BATCH = 32


def minilm_of(project: Project) -> Callable[[Sequence[str]], NDArray[np.float32]]:
    folder = project.config.coverage.minilm_path
    return minilm(project.path(folder) if folder else None)


@cache
def minilm(folder: Path | None = None) -> Callable[[Sequence[str]], NDArray[np.float32]]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
        from tokenizers import Tokenizer
    except ImportError:
        raise InputError('The space "minilm" needs an extra: pip install "evalchef-pipelines[minilm]".') from None
    tokenizer_file, model_file = (_minilm_file(folder, name) for name in _MINILM_FILES)
    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokenizer.enable_truncation(_MINILM_TOKENS)
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model_file, options, providers=["CPUExecutionProvider"])
    width = session.get_outputs()[0].shape[-1]

    def embed(texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = np.zeros((len(texts), width), np.float32)
        by_length = np.argsort([len(text) for text in texts])  # less padding
        for start in range(0, len(texts), _MINILM_BATCH):
            rows = by_length[start : start + _MINILM_BATCH]
            encoded = tokenizer.encode_batch([texts[row] for row in rows])
            ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
            tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
            vectors[rows] = (tokens * mask[:, :, None]).sum(axis=1)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    return embed


def _minilm_file(folder: Path | None, name: str) -> str:
    if folder is not None:
        if not (folder / name).is_file():
            raise InputError(f"[coverage] minilm_path: {folder} has no {name}. Copy it from {MINILM_REPOSITORY}.")
        return str(folder / name)

    import httpx
    from huggingface_hub import hf_hub_download

    try:
        return str(hf_hub_download(MINILM_REPOSITORY, name))
    except (OSError, httpx.HTTPError) as error:
        raise UnavailableError(
            f"{name} of {MINILM_REPOSITORY} cannot be downloaded: {error} "
            'Set [coverage] minilm_path to a copy, or use space = "tfidf".'
        ) from None

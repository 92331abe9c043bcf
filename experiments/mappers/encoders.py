"""Sentence embeddings from three pretrained encoders, cached on disk.

Needs the `encoders` extra. The models are loaded by name from huggingface.co.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

# Model name, and the prefix that its authors ask for.
ENCODERS = {
    "sentence-transformers/all-MiniLM-L6-v2": "",
    "intfloat/e5-small-v2": "query: ",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "",
}


def embed(texts: Sequence[str], cache: Path) -> list[np.ndarray]:
    """Unit-length embeddings (text, dimension), one array for each encoder."""
    digest = hashlib.sha256("\n".join([*ENCODERS, *texts]).encode()).hexdigest()[:16]
    path = cache / f"embeddings-{digest}.npz"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(path, *(_encode(name, texts) for name in ENCODERS))
    with np.load(path) as stored:
        return [stored[key] for key in stored.files]


def _encode(name: str, texts: Sequence[str]) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    prompts = [ENCODERS[name] + text for text in texts]
    return np.asarray(SentenceTransformer(name).encode(prompts, normalize_embeddings=True))

"""Readers for the public data sets, laid out as experiments/README.md describes."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_DATA = ROOT.parent / "shared" / "data"
CACHE = ROOT / ".cache"


def locate(data: Path, name: str) -> Path:
    path = data / name
    if not path.exists():
        raise SystemExit(f"{path} is missing. Get it as experiments/README.md says; pass --data.")
    return path


def read_table(data: Path, name: str) -> pd.DataFrame:
    """A table by its name without the ending, such as `intents/clinc150`."""
    return pd.read_csv(locate(data, f"{name}.csv.gz"))


def read_uci(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Features (row, feature) and classes numbered from 0."""
    table = read_table(data, f"uci/{name}")
    classes = np.unique(table["label"].to_numpy(), return_inverse=True)[1]
    return table.drop(columns="label").to_numpy(float), classes


def read_mnist(data: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Images (row, 28, 28) in [0, 1] and digits of the part `train` or `t10k`."""
    pixels = gzip.decompress(locate(data, f"mnist/{part}-images-idx3-ubyte.gz").read_bytes())
    digits = gzip.decompress(locate(data, f"mnist/{part}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)
    return images.astype(np.float32) / 255, np.frombuffer(digits, np.uint8, offset=8).astype(int)

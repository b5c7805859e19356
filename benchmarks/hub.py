"""Models from the Hugging Face hub, and their inputs from the folder that ``--data`` names.

- ``sentences.tsv``: as in models.py.
- ``imagenet_sample.zip``: 164 JPEG centre crops of 224 x 224 from ImageNet (Deng et al., 2009).
"""

import csv
import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"
VIT = "google/vit-base-patch16-224"
RESNET18, RESNET50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"

CALIBRATED = 300  # texts


class Pooled(torch.nn.Module):
    """An encoder, of which only the pooled output is read."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, **tokens: Any) -> Any:
        return self.encoder(**tokens).pooler_output


class Embedder(Pooled):
    """The mean over the tokens, normalised, as sentence-transformers takes it."""

    def forward(self, **tokens: Any) -> Any:
        mask = tokens["attention_mask"].unsqueeze(-1).float()
        states = self.encoder(**tokens).last_hidden_state
        return torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1))


def model(name: str) -> Any:
    if name.startswith("timm/"):
        import timm

        return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    kind, wrapper = {
        DISTILBERT: (transformers.AutoModelForSequenceClassification, None),
        BERT: (transformers.AutoModel, Pooled),
        MINILM: (transformers.AutoModel, Embedder),
        GPT2: (transformers.AutoModelForCausalLM, None),
        VIT: (transformers.AutoModelForImageClassification, None),
    }[name]
    own = kind.from_pretrained(name)
    return (wrapper(own) if wrapper else own).eval()


def texts(data: Path, name: str, tokens: int, count: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """To calibrate on, and so many others, with no sentence in both.

    Beyond 32 tokens, a text to calibrate on joins 1 to 12 sentences, and any other is full.
    """
    with (data / "sentences.tsv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        distinct = sorted({row["text"].strip() for row in rows})
    rng = np.random.default_rng(0)
    halves, tokenizer = (
        np.array_split(rng.permutation(distinct), 2),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def tokenized(sentences: Any, counts: Any) -> dict[str, Any]:
        joined = [" ".join(rng.choice(sentences, n, replace=False)) for n in counts]
        joined = joined if tokens > 32 else list(sentences[: len(counts)])
        options = {"padding": "max_length", "truncation": True, "max_length": tokens}
        return dict(tokenizer(joined, return_tensors="pt", **options))

    # A decoder is asked for the token after the last, so all of its texts are full.
    joins = np.full(CALIBRATED, 24) if name == GPT2 else rng.integers(1, 13, CALIBRATED)
    return tokenized(halves[0], joins), tokenized(halves[1], [24] * count)


def images(data: Path, mean: Any, deviation: Any) -> Any:
    """The 164 of the ImageNet sample. The first 100 are to calibrate on."""
    from PIL import Image

    with zipfile.ZipFile(data / "imagenet_sample.zip") as archive:
        names = sorted(
            name for name in archive.namelist() if name.lower().endswith(("jpg", "jpeg"))
        )
        pixels = [np.asarray(Image.open(io.BytesIO(archive.read(n))).convert("RGB")) for n in names]
    return torch.tensor((np.stack(pixels) / 255 - mean) / deviation).permute(0, 3, 1, 2).float()

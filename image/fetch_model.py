"""Prints the path of a model, after fetching it from Hugging Face if need be.

Usage: python3 -m image.fetch_model [OWNER/REPOSITORY[:PART_OF_A_FILE_NAME]]
"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from httpx2 import HTTPError
from huggingface_hub import model_info
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled

from .models import smollm, store
from .models.gguf_file import Type

DEFAULT = (
    "prism-ml/Ternary-Bonsai-2-2B-gguf",
    "683f7be2629342a50987627b40881e54761a2430",
    "Ternary-Bonsai-2-2B-PTQ1_0.gguf",
    "36061ad406df8a4903a6db005be350c50fabfaf717f9ef0acf4b76adcd9929fa",
)
TYPES_BY_PREFERENCE = ["PTQ1_0", "PQ2_0", "TQ1_0", "TQ2_0", "Q2_0", "Q1_0", "Q8_0", "BF16", "F16"]
PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
UNAVAILABLE = (HTTPError, HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled)


def cause(error: BaseException) -> str:
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        return cause(error.__cause__)
    if isinstance(error, HfHubHTTPError):
        return f"the hub answered {error.response.status_code}"
    return "the hub cannot be reached"


def choose(names: Iterable[str], wanted: str) -> list[str]:
    """The file, or the parts of a split one, of the best type among names that hold `wanted`."""

    def rank(name: str) -> tuple[int, int, str]:
        ranks = (at for at, kind in enumerate(TYPES_BY_PREFERENCE) if kind in name.upper())
        # Shorter names lack extras, such as a draft block.
        return next(ranks, len(TYPES_BY_PREFERENCE)), len(PART.sub("", name)), name

    models = [name for name in names if name.endswith(".gguf") and "mmproj" not in name]
    word = re.compile(rf"(?<![a-z0-9]){re.escape(wanted)}", re.IGNORECASE)  # Q2_0 is not PQ2_0
    best = min(filter(word.search, models), key=rank, default="")
    return sorted(name for name in models if PART.sub("", name) == PART.sub("", best))


def named(model: str) -> Path:
    repository, _, wanted = model.partition(":")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(?<!\.gguf)", repository):
        sys.exit(f"{model} is neither a file nor a hub name such as {DEFAULT[0]}:PQ2_0")
    if repository == smollm.REPOSITORY:
        return smollm.converted(Type.Q8_0)
    info = model_info(repository, files_metadata=True)
    hashes = {file.rfilename: file.lfs.sha256 for file in info.siblings or [] if file.lfs}
    parts = choose(hashes, wanted)
    if not parts:
        sys.exit(f"{repository} has no GGUF file" + (wanted and f" with {wanted} in its name"))
    paths = [store.download(repository, info.sha or "main", part, hashes[part]) for part in parts]
    return paths[0]


def default() -> Path:
    try:
        return store.download(*DEFAULT)
    except UNAVAILABLE as error:
        print(
            f"Cannot fetch {DEFAULT[0]} ({cause(error)}): serving {smollm.REPOSITORY} instead.",
            file=sys.stderr,
        )
    return smollm.converted(Type.Q8_0)


def main(model: str = "") -> None:
    try:
        print(named(model) if model else default())
    except UNAVAILABLE as error:
        sys.exit(
            f"Cannot fetch {model or smollm.REPOSITORY} ({cause(error)}): "
            "check the name, HF_TOKEN and the network, or set MODEL to a GGUF file."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Makes an ImageFolder of JPEG files, so that the loader can be measured without a data set."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from workloads.imagenet.folder import Progress

CLASSES = 10
_WIDTH, _HEIGHT = 500, 375  # typical of ImageNet
_VERSION = 1


def generated_folder(cache_dir: Path, count: int, progress: Progress) -> Path:
    """Made once and kept. Of two processes that race, one wins, and neither sees half a folder."""
    folder = cache_dir / f"imagenet-v{_VERSION}-{count}"
    if folder.is_dir():
        return folder
    cache_dir.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=cache_dir))
    try:
        for index in range(count):
            progress("generating images", index, count)
            path = draft / f"class{index % CLASSES}" / f"{index:07}.jpg"
            path.parent.mkdir(exist_ok=True)
            _save_picture(index, path)
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder


def _save_picture(index: int, path: Path) -> None:
    """Its class's colour, which a model can learn, under grain that keeps the file from compressing to nothing."""
    from PIL import Image  # comes with torchvision, whose absence is explained first

    colour = np.random.default_rng(index % CLASSES).integers(0, 160, 3, dtype=np.uint8)
    grain = np.random.default_rng([index, 1]).integers(0, 96, (_HEIGHT, _WIDTH, 3), dtype=np.uint8)
    Image.fromarray(grain + colour).save(path, quality=80)

"""Runs llama.cpp's own converter, from the source in LLAMA_CPP_SOURCE, on tiny models.

It has a process of its own, as it brings a newer gguf package. Each line of input is a job in JSON,
and is answered by the job's exit status. Only the vocabulary is ours: 97 tokens for ASCII.
"""

import json
import os
import sys
import traceback
from pathlib import Path

SOURCE = Path(os.environ["LLAMA_CPP_SOURCE"])
sys.path[:0] = [str(SOURCE), str(SOURCE / "gguf-py")]

import conversion  # noqa: E402
import gguf  # noqa: E402
import torch  # noqa: E402
from gguf_models import add_ascii_vocabulary  # noqa: E402


def convert(folder, path, settings, options):
    """`settings` are put in the model's config, or taken out of it if they are None."""
    load = conversion.ModelBase.load_hparams

    def load_edited(*arguments, **keywords):
        config = load(*arguments, **keywords) | settings
        return {key: value for key, value in config.items() if settings.get(key, 0) is not None}

    conversion.ModelBase.load_hparams = staticmethod(load_edited)
    config = conversion.ModelBase.load_hparams(Path(folder), False)
    kind = conversion.get_model_class(
        conversion.get_model_architecture(config, conversion.ModelType.TEXT)
    )
    kind.no_mtp = kind.supports_mtp_export and not options.pop("mtp", False)
    if not options.pop("merges", True):
        kind._SHARED_INPUT_MERGES = ()  # as before the converter joined the delta net's inputs
    model = kind(Path(folder), gguf.LlamaFileType.ALL_F32, Path(path), eager=True, **options)
    writing = getattr(model, "impl", model)
    writing.set_vocab = lambda: add_ascii_vocabulary(writing.gguf_writer)
    with torch.inference_mode():
        model.write()


for line in sys.stdin:
    if os.fork() == 0:  # the converter keeps state in its classes
        os.dup2(2, 1)
        try:
            convert(*json.loads(line))
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    print(os.wait()[1], flush=True)

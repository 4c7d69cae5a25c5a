"""The vLLM plugin. It does nothing until vLLM is started with `--kv-cache-dtype kvlens`."""

import logging
from importlib.metadata import version

SUPPORTED_VERSION = "0.36"


def register() -> None:
    """vLLM calls this in each of its processes."""
    found = version("vllm")
    if not found.startswith(f"{SUPPORTED_VERSION}."):
        # With its dtype unknown, vLLM refuses to serve a plan. All else runs as before.
        logging.getLogger(__name__).error(
            "KV Lens's plugin needs vLLM %s, but this is %s. So its dtype, kvlens, is unknown.",
            SUPPORTED_VERSION,
            found,
        )
        return
    from kvlens.vllm.hooks import install

    install()

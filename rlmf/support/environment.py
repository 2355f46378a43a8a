"""What our commands ask of the libraries under them."""

import atexit
import gc
import os
import sys

NO_KERNELS = {"LOCAL_KERNELS": f"kernels-community/quantization-bitsandbytes={os.devnull}"}
"""On some CPUs, importing bitsandbytes asks the Hub for native code. This points it at nothing."""
_ENVIRONMENT = NO_KERNELS | {
    # glibc otherwise hands each large tensor back to the kernel, and pays to fault it in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    # On a CPU each new shape of a bf16 product is compiled, and batches vary in more ways than the default holds.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "16384",
    "LRU_CACHE_CAPACITY": "16384",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    # A stage may have touched CUDA before vLLM starts, and a forked worker then cannot.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "WANDB_ERROR_REPORTING": "false",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
}
_YOUNGER_COLLECTIONS_PER_FULL = 200


def prepare_environment() -> None:
    """Defaults for this command and the processes that it starts. The user's own values stand."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def spare_the_collector() -> None:
    """For a process of our own. Walking torch's objects takes two seconds as they are imported, and one at exit."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _YOUNGER_COLLECTIONS_PER_FULL)
    # Triton, which comes with torch for a GPU, reports each of its objects that is not collected as a leak.
    atexit.register(lambda: gc.unfreeze() if "triton" in sys.modules else gc.freeze())

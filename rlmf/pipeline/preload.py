"""What the process that stages are forked from imports, once for all of them."""

import gc
from importlib import import_module

from rlmf.support.environment import spare_the_collector
from rlmf.support.progress import quieten_libraries

_MODULES = (
    "rlmf.pipeline.ranks",
    "rlmf.models.engines.transformers",
    "rlmf.training.rl.train",
    "rlmf.training.sft.train",
    "markdown_it",
)

quieten_libraries()
spare_the_collector()
for module in _MODULES:
    import_module(module)
# Each stage would otherwise walk all these objects again, and so copy the pages that it shares.
gc.freeze()

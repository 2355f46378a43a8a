"""What the process that stages are forked from imports, once for all of them."""

from importlib import import_module

from rlmf.support.progress import quieten_libraries

quieten_libraries()
for module in ("rlmf.training.rl.train", "rlmf.training.sft.train"):
    import_module(module)

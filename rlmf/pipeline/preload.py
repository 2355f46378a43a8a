"""What the process that stages are forked from imports, once for all of them."""

from importlib import import_module

from rlmf.core.progress import quieten_libraries

quieten_libraries()
for module in ("rlmf.training.rl", "rlmf.training.sft"):
    import_module(module)

"""For a launcher to preload: what each of Lightning's fits would otherwise import by itself."""

import importlib
import sys

for name in (
    "deepspeed_on_cpu",
    "torch._dynamo",
    "torch.distributed.checkpoint.state_dict",
    "torch.utils.cpp_extension",
):
    importlib.import_module(name)
# Lightning imports it at its first save, which takes a second, only to see that it is not in use.
sys.modules["gcsfs"] = None

"""What the adapters for PyTorch, Lightning and Transformers share."""

import torch

from epochd._adapter.checks import require_release

require_release("PyTorch", torch.__version__, "2.6")

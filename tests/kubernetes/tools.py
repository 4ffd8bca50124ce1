"""The programs that ./install has unpacked."""

from harness import BUILD, SOURCE

TOOLS = BUILD.parent / "tools/kubernetes"
HELM = TOOLS / "helm/bin/helm"
CONDA = TOOLS / "conda/bin"
DEBIAN = TOOLS / "debian/usr"

CHART = SOURCE / "kubernetes/chart"

# Never reached unless a test is failing. A build takes minutes on a busy machine.
LONG_TIMEOUT = 1800

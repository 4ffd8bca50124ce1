import shutil
import sys

from harness import SOURCE, run


def test_the_installed_package_needs_only_the_standard_library(node, scratch):
    shutil.copytree(SOURCE / "client/python", scratch / "source")
    offline = ("--no-index", "--no-build-isolation")
    pip = (sys.executable, "-m", "pip", "install", *offline, "--target", scratch / "site")
    installed = run(*pip, scratch / "source")
    assert installed.returncode == 0, installed.stderr
    assert (scratch / "site/epochd/py.typed").exists()

    program = "import epochd\nwith epochd.join('job') as job, job.backup(3): pass"
    place = {"PYTHONPATH": str(scratch / "site"), "EPOCHD_ADDRESS": str(node.socket)}
    result = run(sys.executable, "-S", "-c", program, env=place)
    assert result.returncode == 0, result.stderr
    assert node.epochs() == [3]

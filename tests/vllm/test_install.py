import os
import re
import subprocess

from uv import find_uv_bin

from tests.shared import REPOSITORY


def test_the_documented_gpu_install_resolves_to_the_versions_that_we_test_on():
    """With every extra that the line names. It reads the packages' metadata, and installs nothing."""
    manual = (REPOSITORY / "docs/training.md").read_text()
    line = re.search(r"^pip install -c constraints.txt '\.\[(.*)\]' +# also: (.*)", manual, re.MULTILINE)
    extras = [f"--extra={name}" for name in re.findall(r"\w+", f"{line[1]} {line[2]}")]
    command = [find_uv_bin(), "pip", "compile", "pyproject.toml", "--constraint=constraints.txt", *extras]
    where = "--python-version=3.11", "--python-platform=x86_64-manylinux_2_35", "--no-annotate", "--no-header"
    # The system's certificates, as pip uses.
    environment = os.environ | {"UV_SYSTEM_CERTS": "1"}
    done = subprocess.run([*command, *where], cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pins = (REPOSITORY / "constraints.txt").read_text().splitlines()
    shared = {pin for pin in pins if re.match("(vllm|torch|transformers|trl|fastapi|numpy)==", pin)}
    assert len(shared & set(done.stdout.split())) == 6

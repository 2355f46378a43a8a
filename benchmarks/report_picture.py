"""The picture of the report in the README. It needs Chromium.

python -m benchmarks.report_picture runs/demo/report.html docs/report.png
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --window-size=1200,1000"
)

if __name__ == "__main__":
    page, picture = (Path(argument).resolve() for argument in sys.argv[1:])
    # Chromium's sandbox does not start as root.
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as profile:
        options = [*FLAGS.split(), *as_root, f"--user-data-dir={profile}", f"--screenshot={picture}"]
        subprocess.run(["chromium", *options, page.as_uri()], check=True, capture_output=True)
    Image.open(picture).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(picture, optimize=True)

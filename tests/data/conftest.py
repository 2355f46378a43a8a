import json

import pytest

from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings


@pytest.fixture
def read(tmp_path):
    def of(content, **options):
        """A list is written as JSON Lines."""
        if isinstance(content, list):
            content = "\n".join(map(json.dumps, content))
        # The extension is wrong for nearly all of them.
        (tmp_path / "q.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_questions(DataSettings(source=str(tmp_path / "q.txt"), **options))

    return of

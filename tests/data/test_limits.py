import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from rlmf.data.answers import read_answers
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.support.errors import UserError

LONG_NUMBER = "7" * 5000
PAST_THE_LIMIT = r"it expands to over [\d,]+ bytes, which is the limit for a file of"


def cell(place, text):
    return f'<c r="{place}" t="inlineStr"><is><t>{text}</t></is></c>'


def sheet_ending_in(rows):
    book, plain, changed = Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["question", "answer"])
    book.active.append(["First?", "one"])
    book.save(plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).decode().replace("</sheetData>", f"{rows}</sheetData>"))
    return changed.getvalue()


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, compression="zstd", store_schema=False)
    return file.getvalue()


def one_text_again(times):
    return pa.DictionaryArray.from_arrays(pa.array([0] * times, pa.int32()), pa.array(["word " * 20_000]))


def test_formats_far_from_the_table_are_passed_over(read):
    strays = "".join(f'<row r="{row}"><c r="XFD{row}" s="0"/></row>' for row in range(3, 20_000))
    found = read(sheet_ending_in(f'{strays}<row r="900000000">{cell("A900000000", "Last?")}</row>'))
    assert [(each.question, each.gold) for each in found] == [("First?", ["one"]), ("Last?", [])]


BOMBS = {
    "empty cells": lambda: sheet_ending_in(f"<row>{'<c/>' * 1000}</row>" * 1500),
    "spaces in a sheet": lambda: sheet_ending_in(" " * 60_000_000),
    "one text in every row": lambda: parquet(question=one_text_again(900)),
    "one text all through a list": lambda: parquet(
        question=["Q?"], notes=pa.ListArray.from_arrays([0, 900], one_text_again(900))
    ),
    "empty rows": lambda: parquet(question=pa.nulls(1_000_000)),
    "a wide header over short rows": lambda: ",".join(["question", *map(str, range(9000))]) + "\nQ" * 9000,
    "empty columns": lambda: json.dumps(
        {"question": dict.fromkeys(range(9000), "Q")} | {f"c{number}": {} for number in range(9000)}
    ),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_small_file_that_expands_past_the_limit_is_refused(read, bomb):
    with pytest.raises(UserError, match=PAST_THE_LIMIT):
        read(BOMBS[bomb]())


def test_a_parquet_file_in_a_folder_has_the_same_limit(tmp_path):
    (tmp_path / "train.parquet").write_bytes(BOMBS["one text in every row"]())
    with pytest.raises(UserError, match=PAST_THE_LIMIT):
        read_questions(DataSettings(source=str(tmp_path)))


def test_a_passage_that_many_questions_share_is_within_the_limit(read):
    found = read(parquet(question=[f"Q{number}?" for number in range(300)], context=one_text_again(300)))
    assert [len(each.context[0]) for each in found] == [99_999] * 300


def test_a_very_long_number_is_read_as_text_or_refused_with_its_place(read, tmp_path):
    assert read(f'{{"question": "Q?", "answer": {LONG_NUMBER}}}')[0].gold == [LONG_NUMBER]
    with pytest.raises(UserError, match="none of its choices"):
        read([{"question": "Q?", "choices": ["x", "y"], "answer": "0" * 5000}])
    with pytest.raises(UserError, match="row 3: a cell cannot be read"):
        read(sheet_ending_in(f'<row r="3"><c r="B3"><v>{LONG_NUMBER}</v></c></row>'))
    (tmp_path / "answers.jsonl").write_text(f'{{"text": "A."}}\n{{"text": "B.", "seed": {LONG_NUMBER}}}')
    with pytest.raises(UserError, match="line 2: a number has over 4,300 digits"):
        read_answers(tmp_path / "answers.jsonl")


@pytest.mark.parametrize("depth", [40, 200, 900, 50_000])
def test_very_deep_nesting_is_text_in_a_cell_and_refused_in_an_answer(read, tmp_path, depth):
    nested = "[" * depth + "]" * depth
    [question] = read(f"question,answer,context\nQ?,{nested},{nested}")
    assert (question.gold, question.context) == ([nested], [nested])
    (tmp_path / "answers.jsonl").write_text(f'{{"text": "A.", "more": {nested}}}')
    with pytest.raises(UserError, match="line 1: the row is nested deeper"):
        read_answers(tmp_path / "answers.jsonl")

import csv
import datetime
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from rlmf.data.formats import rows as limits
from rlmf.data.formats.text import read_text
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.support.errors import UserError

TYPED = st.sampled_from(["007", "1990", "NA", "None", "3,5", "1.50", "nan", "TRUE", "1e5"])
TEXT = st.text('ab ,;|"\t\né中ж\u2028', min_size=1, max_size=12).map(str.strip).filter(bool)
TABLES = st.lists(st.tuples(TEXT.map("Q {}?".format), TYPED | TEXT | st.just("")), min_size=1, max_size=6)
HEADER = ("Question", "ANSWER")


def delimited(rows, delimiter=",", ending="\r\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending, **options).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book, file = Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def objects(table):
    return [dict(zip(HEADER, row, strict=True)) for row in table]


def untidy(table):
    return [["My questions", "", "", ""], [], *(["", *row, ""] for row in [HEADER, *table]), ["", "", "", ""]]


WRITERS = {
    "csv": lambda t: delimited([HEADER, *t]).encode(),
    "marked, quoted, old Mac": lambda t: delimited([HEADER, *t], ending="\r", quoting=csv.QUOTE_ALL).encode(
        "utf-8-sig"
    ),
    "tabs in UTF-16": lambda t: delimited([HEADER, *t], "\t").encode("utf-16"),
    "sep= and a title": lambda t: ("sep=;\n" + delimited(untidy(t), ";")).encode(),
    "xlsx": lambda t: workbook(notes=[["Read me"]], data=untidy(t)),
    "parquet": lambda t: parquet(objects(t)),
    "lines": lambda t: "\n\n".join(json.dumps(row, ensure_ascii=False) for row in objects(t)).encode(),
    "fenced": lambda t: "\n".join(["```jsonl", "// exported", *map(json.dumps, objects(t)), "```"]).encode(),
    "array": lambda t: json.dumps(objects(t), indent=2).encode("utf-16-le"),
    "wrapped": lambda t: json.dumps({"prompt": "Be brief.", "questions": objects(t)}).encode(),
    "columns": lambda t: json.dumps(dict(zip(HEADER, zip(*t, strict=True), strict=True))).encode(),
}


def pairs(questions):
    return [(question.question, question.gold) for question in questions]


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(table=TABLES)
def test_a_table_reads_the_same_from_every_format(read, writer, table):
    assert pairs(read(WRITERS[writer](table))) == [(question, [answer] if answer else []) for question, answer in table]


@pytest.mark.parametrize("header", ["", "Question\n"])
def test_with_one_question_a_line_commas_and_quotes_are_text(read, header):
    lines = ["Is 3,5 large?", "Well, is it?", '"Hamlet" is by whom?', "Why; how?", "What are a table, query, and view?"]
    found = read(header + "\n".join([*lines, "", '"Who said ""hi"", and when?"']))
    assert [question.question for question in found] == [*lines, 'Who said "hi", and when?']


def test_windows_1252_is_read_and_another_code_page_must_be_named(read):
    assert pairs(read("question;answer\n«\xa0été\xa0»?;5 €\n".encode("cp1252"))) == [("«\xa0été\xa0»?", ["5 €"])]
    russian = "question\nСтолица Перу?\n".encode("cp1251")  # noqa: RUF001
    with pytest.raises(UserError, match=r"neither Unicode nor Windows-1252.*data\.encoding"):
        read(russian)
    assert read(russian, encoding="cp1251")[0].question == "Столица Перу?"


def test_a_file_that_mixes_encodings_is_refused_and_not_garbled(read):
    with pytest.raises(UserError, match="mixes encodings: line 2 is UTF-8"):
        read("question\nWho was Molière?\n".encode() + "Where is Besançon?\n".encode("cp1252"))


def test_a_file_that_reads_better_in_another_latin_code_page_is_refused(read):
    asked = "Ki írta a Tűz című művet?\nMelyik folyó szeli át Győrt?"
    with pytest.raises(UserError, match=r"data\.encoding"):
        read(f"question\n{asked}\n".encode("cp1250"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("asked", ["∑∫√≈ 😀😀😀?", "Is Ã© a letter?", "# coding: cp1252 é", "a{}[]<>$$%%^^&&##@@!!~~"])
def test_unicode_is_read_as_it_is_however_odd_it_looks(read, encoding, asked):
    assert {each.question for each in read(("question\n" + f"{asked}\n" * 50).encode(encoding))} == {asked}


@pytest.mark.parametrize(
    "lines",
    [
        ["Add 3,500 and 1,200.", "Is 20,000 even?"],
        ["what is 12,000 over 4", "is 7,919 prime"],
        ["1,024 is which power of two?", "2,187 is which power of three?"],
        ["Tom sang; who played?", "Look; what moved?"],
        ["What is P(A|B) here?", "What is P(B|A) then?"],
        ["Compute |x| for x = 3.", "Compute |y| for y = 2."],
        ["What is f(1,2)?", "Where is the point (3,4)?"],
        ["How do a table, query, and view differ?", "Who wrote Ulysses?"],
        ["Sums", "What is 5,000 less 1?", "What is 6,000 less 2?"],
    ],
)
@pytest.mark.parametrize("header", ["", "Question\n"])
def test_punctuation_in_every_line_does_not_make_a_table(read, header, lines):
    assert [each.question for each in read(header + "\n".join(lines))] == lines


@pytest.mark.parametrize(
    "table",
    [
        "Who wrote Ulysses?,Joyce.\nWho is he?,A poet.",
        "1,Who is he?\n2,Who is she?",
        "Thema;Frage\nAlte Kunst;Wer malte?",
    ],
)
def test_a_table_with_no_known_header_is_not_taken_for_sentences(read, table):
    with pytest.raises(UserError, match="no 'question' column"):
        read(table)


def test_typed_cells_read_as_they_are_shown(read):
    book, file = Workbook(), io.BytesIO()
    book.active.append(HEADER)
    cells = [
        (7, "000"),
        (1990, "General"),
        (0.5, "0%"),
        (1.5, "0.00"),
        (2.5, "0"),
        (datetime.date(1969, 7, 20), "yyyy-mm-dd"),
    ]
    for row, (value, style) in enumerate(cells, start=2):
        book.active.append(["Q?", value])
        book.active.cell(row, 2).number_format = style
    book.save(file)
    assert [q.gold[0] for q in read(file.getvalue())] == ["007", "1990", "50%", "1.50", "3", "1969-07-20"]
    assert pairs(read(parquet(objects([("A?", 1990.0), ("B?", float("nan"))])))) == [("A?", ["1990"]), ("B?", [])]
    assert pairs(read('{"question": "A?", "answer": 1.50}')) == [("A?", ["1.50"])]


@pytest.mark.parametrize(
    ("cell", "options", "gold"),
    [
        ('["a", 7]', {}, ["a", "7"]),
        ("['a', 'b']", {}, ["a", "b"]),
        ("['a' 'b']", {}, ["a", "b"]),
        ("[\"It's\", 'b']", {}, ["It's", "b"]),
        ("a | b", {}, ["a | b"]),
        ("a | b", {"answer_separator": "|"}, ["a", "b"]),
        ("[sic] a", {}, ["[sic] a"]),
    ],
)
def test_a_cell_may_hold_several_answers(read, cell, options, gold):
    assert read(delimited([HEADER, ("Q?", cell)]), **options)[0].gold == gold


@pytest.mark.parametrize(
    ("content", "flag", "settled"),
    [
        ("query,prompt\nA?,B?\n", "question_column", "prompt"),
        ("Frage,Antwort\nB?,x\n", "question_column", "frage"),
        ("question,answer,reference\nB?,x,y\n", "answer_column", "answer"),
        ("Questions\nNo,Text,Solution\n1,B?,x\n2,C?,y\n", "question_column", "Text"),
        (workbook(one=[["Questions"], ["No", "Text"], [1, "B?"], [2, "C?"]]), "question_column", "Text"),
        ("text,type\nB?,fact\nC?,question\n", "question_column", "text"),
        ("Frage\tAntwort\nB?\tx\nC?\nD?\nE?\n", "question_column", "Frage"),
        ("Frage; Antwort\nB?; x\n", "question_column", "Frage"),
        ("question,history\nB?,none so far\n", "messages_column", ""),
        ("question,grading\nB?,easy\n", "grading_column", ""),
        ("B?,or\nC?,not\n", "format", "text"),
        (workbook(one=[HEADER, ("A?", "")], two=[HEADER, ("B?", "")]), "table", "two"),
        ('{"old": [{"question": "A?"}], "new": [{"question": "B?"}]}', "table", "new"),
        ('{"question": "B?", "choices": ["x", "y", "z"], "answer": 1}', "first_choice", 0),
    ],
    ids=range(14),
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, content, flag, settled):
    with pytest.raises(UserError, match=f"--set data.{flag}="):
        read(content)
    assert read(content, **{flag: settled})[0].question.startswith("B?")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("question,answer\nA?,x\nWell, B?,y\n", "line 3: 3 cells"),
        ('question,answer\nA?,x\n"B?,y\nC?,z\n', "line 3: .*quote"),
        ('question\tanswer\n"To be?\tx\nA foot?\t12"\n', "line 2: a quote joins 2 rows"),
        ("question,Question\nA?,B?\n", "share a name"),
        ('{"question": "A?"}\n{"question": \n', "line 2: this is not valid JSON"),
        ('{"question": "A?"}\n{"question": {"a": 1}}', "line 2: "),
        ('{"question": "\\ud83d"}', "line 1: "),
        ('{"question": "A?", "x": ' + "[" * 40 + "]" * 40 + "}", "nested deeper"),
        ("[" * 100_000, "nested deeper"),
        ("x" * 2_000_001, "over the limit"),
        (workbook(one=[HEADER])[:900], "not a whole .xlsx"),
        (parquet(objects([("A?", "")]))[:60], "not a whole Parquet"),
        (b"\xd0\xcf\x11\xe0...", "old or password-protected"),
        (b"", "holds no questions"),
    ],
    ids=range(14),
)
def test_a_broken_file_is_refused_with_its_place(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_file_that_is_or_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MOST_BYTES", 5000)
    bomb = io.BytesIO()
    with zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 100_000)
    for content in ("Q?\n" * 2000, bomb.getvalue()):
        with pytest.raises(UserError, match="the limit is 5,000"):
            read(content)


@pytest.mark.parametrize(
    "content",
    [
        "question,A,B,C,D,answer\nQ?,2,0,1,,b\nR?,x,,z,y,C\n",
        '{"question": "Q?", "choices": {"B": "0", "A": "1"}, "answer": "B"}\n'
        '{"question": "R?", "choices": {"text": ["y", "z"], "label": ["1", "2"]}, "answerKey": "2"}',
        '{"question": "Q?", "options": [2, 0, 1], "answer": 1}\n{"question": "R?", "options": ["z", "y"], "answer": 0}',
        '{"question": "Q?", "options": [2, 0, 1], "answer": 2}\n{"question": "R?", "options": ["y", "z"], "answer": 2}',
        '{"question": "Q?", "choices": [2, 0, 1], "answer": 0}\n{"question": "R?", "choices": ["z"], "answer": "z"}',
    ],
)
def test_a_choice_may_be_named_by_letter_number_or_text(read, content):
    assert pairs(read(content)) == [("Q?", ["0"]), ("R?", ["z"])]


def test_a_chat_keeps_its_system_prompt_history_and_passages_and_not_the_logged_reply(read):
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    asked = [{"role": "user", "content": [{"type": "text", "text": "Q?"}]}, {"role": "assistant", "content": "Logged."}]
    _, question = read(json.dumps({"messages": turns + asked, "documents": ["P1", {"title": "T", "text": "P2"}]}))
    assert (question.question, question.messages, question.context, question.gold) == ("Q?", turns, ["P1", "T\nP2"], [])


def test_a_retrieval_log_gives_its_passages_and_not_its_reply(read):
    turns = {"user": "Context: P1\nQ?", "tool": "P2", "assistant": "Logged."}
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    [question] = read(json.dumps({"question": "Q?", "messages": messages, "system": "gpt-4"}))
    assert (question.question, question.messages, question.context) == ("Q?", None, ["Context: P1", "P2"])


def test_a_passage_that_is_merged_over_rows_reaches_each(read):
    book, file = Workbook(), io.BytesIO()
    for row in [("Q", "Passage"), ("A?", "P"), ("B?",), ("C?",)]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(file)
    assert [question.context for question in read(file.getvalue())] == [["P"], ["P"], None]


def test_a_folder_of_tables_keeps_its_splits_and_its_answers_as_typed(tmp_path):
    (tmp_path / "train.csv").write_text("Q,A\nA?,007\nB?,NA\n")
    (tmp_path / "test.csv").write_text("Q,A\nC?,1.50\n")
    found = [(question.split, *question.gold) for question in read_questions(DataSettings(source=str(tmp_path)))]
    assert found == [("train", "007"), ("train", "NA"), ("test", "1.50")]


def test_data_show_says_what_was_understood_and_counts_what_was_left_out(cli, tmp_path):
    (tmp_path / "q.csv").write_text("Survey\nQuery;Ground truth\nA?;x|y\n;z\nQuery;Ground truth\nB?;\n")
    done = cli("data", "show", tmp_path / "q.csv")
    assert "question from 'Query', answer from 'Ground truth'" in done.stdout
    assert "2 questions: 1 with a gold answer. 3 rows left out." in done.stdout
    assert "1 row (no question), the first at line 4" in done.stderr
    as_json = cli("data", "show", tmp_path / "q.csv", "--json", "--set", "data.answer_separator=|").stdout
    assert [json.loads(line)["gold"] for line in as_json.splitlines()] == [["x", "y"], []]


@pytest.mark.parametrize("filler", ["```", "~~~", "---", "-"])
def test_a_fence_or_a_rule_is_no_question(tmp_path, filler):
    (tmp_path / "q.csv").write_text(f"question,answer\n-1 + 1?,0\n{filler}\n")
    assert [each.question for each in read_questions(DataSettings(source=str(tmp_path / "q.csv")))] == ["-1 + 1?"]


def test_a_follow_up_keeps_a_history_that_holds_its_words(read):
    history = [{"role": "user", "content": "Lima is dry. Why?"}, {"role": "assistant", "content": "The Andes."}]
    [question] = read(json.dumps({"question": "Why?", "history": history}))
    assert (question.question, question.messages, question.context) == ("Why?", history, None)


def test_a_question_cannot_steer_the_terminal(cli, tmp_path):
    (tmp_path / "odd.jsonl").write_text(json.dumps({"question": "Why\x1b[2J?", "category": "\x1b[2J"}))
    shown = cli("data", "show", tmp_path / "odd.jsonl").stdout
    assert ("Why" in shown, "\x1b[2J" in shown) == (True, False)


@pytest.mark.parametrize(
    "text", ["You are the help desk of a hotel.", "Be brief and kind", "Answer in one sentence.\n"]
)
def test_a_stray_nul_is_named_and_does_not_turn_the_file_into_utf_16(tmp_path, text):
    for end in ("", " "):
        (tmp_path / "prompt.txt").write_text(f"{text[:9]}\0{text[9:]}{end}")
        with pytest.raises(UserError, match="a NUL character"):
            read_text(tmp_path / "prompt.txt")


@pytest.mark.parametrize("text", ["Where?", "Где Лима?\n" * 2])
def test_utf_16_without_a_mark_is_read_though_it_is_valid_utf_8(tmp_path, text):
    (tmp_path / "questions.txt").write_text(text, encoding="utf-16-le")
    assert read_text(tmp_path / "questions.txt") == text

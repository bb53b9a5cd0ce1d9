from datetime import UTC, datetime

import pytest

from rrproto.errors import InputError
from rrproto.planning import read_task_file
from rrproto.task_files.keys import CollectionTable, PrivacyTable
from rrproto.task_files.tables import QUESTION_TABLES
from tests.planning.tasks import (
    BOOLEAN,
    EXAMPLES,
    NUMBER,
    SECURE,
    TEXT,
    VECTOR,
    category,
    read_task,
    write_task,
)

FROM_FILE = 'type = "category"\nvalues_file = "values.txt"'
NEW_YEAR_MS = int(datetime(2040, 1, 1, tzinfo=UTC).timestamp() * 1000)


def refusal(folder, *questions, **sections):
    with pytest.raises(InputError) as caught:
        read_task(folder, *questions, **sections)
    message = str(caught.value)
    assert message.startswith(str(folder / "task.toml"))
    assert "\n" not in message
    return message


def test_every_type_is_read_with_its_keys(tmp_path):
    task_file = read_task(
        tmp_path,
        BOOLEAN + '\noptional = true\ncolumn = "Smokes?"\nby = { os = ["ios", "android"] }',
        category(2) + '\nother = "rest"',
        NUMBER + "\nbins = 4",
        NUMBER + "\nbins = [0, 1.5, 100]",
        TEXT,
        VECTOR,
    )
    boolean, listed, even, uneven, text, vector = task_file.questions
    assert (boolean.column, boolean.optional) == ("Smokes?", True)
    assert boolean.by[0].values == ("ios", "android", "other")
    assert (listed.column, listed.values, listed.other) == ("q1", ("0", "1", "rest"), "rest")
    assert (even.edges, uneven.edges) == ((0, 25, 50, 75, 100), (0, 1.5, 100))
    assert (text.max_bytes, vector.dimension, vector.clip, vector.secure) == (4, 8, 2, False)
    assert task_file.privacy.delta == 1e-6


@pytest.mark.parametrize(
    "saved",
    [b"a\nb c\n", b"\xef\xbb\xbfa\r\nb c", b"a\rb c\r", b"\n a \n\n\tb c\n\n", b'"a"\n"b c"\n'],
)
def test_a_values_file_lies_beside_the_task_file_however_it_was_saved(tmp_path, saved):
    (tmp_path / "values.txt").write_bytes(saved)
    assert read_task(tmp_path, FROM_FILE).questions[0].values == ("a", "b c", "other")


@pytest.mark.parametrize(
    ("text", "encoding"), [("tea\ncafé", "latin-1"), ("a\nb", "utf-16"), ("a\nb", "utf-16-le")]
)
def test_a_values_file_in_another_encoding_is_refused(tmp_path, text, encoding):
    (tmp_path / "values.txt").write_text(text, encoding)
    assert "save it as UTF-8" in refusal(tmp_path, FROM_FILE)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", {"period_ms": None, "grace_ms": 0, "expires_at_ms": None, "lifetime_ms": None}),
        ('period = "500ms"', {"period_ms": 500, "grace_ms": 50}),
        ('period = "1d"', {"period_ms": 86_400_000, "grace_ms": 3_600_000}),
        ('period = "1h 30m"\ngrace = 0', {"period_ms": 5_400_000, "grace_ms": 0}),
        ('grace = "1.5s"\nclose_at = 1e4', {"grace_ms": 1500, "close_at": 10_000}),
        ("start = 2040-01-01", {"start_ms": NEW_YEAR_MS}),
        ("start = 2040-01-01T00:00:00", {"start_ms": NEW_YEAR_MS}),
        ("start = 2040-01-01T02:00:00+02:00", {"start_ms": NEW_YEAR_MS}),
        ('start = "2040-01-01T00:00Z"', {"start_ms": NEW_YEAR_MS}),
        ("expires = 2040-01-01", {"expires_at_ms": NEW_YEAR_MS, "lifetime_ms": None}),
        ('expires = "2w"', {"expires_at_ms": None, "lifetime_ms": 14 * 86_400_000}),
    ],
)
def test_the_schedule(tmp_path, keys, expected):
    schedule = read_task(tmp_path, BOOLEAN, collection=f"min_batch = 1000\n{keys}").schedule
    assert {key: getattr(schedule, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ('type = "catgory"', "did you mean 'category'"),
        ('type = ["a"]', "type must be one of"),
        ('type = "category"\nvaleus = ["a"]', "did you mean 'values'"),
        ('type = "category"', "give either values"),
        ('type = "category"\nvalues = "a, b"', "square brackets"),
        ('type = "category"\nvalues = [true, false]', "in quotes"),
        ('type = "category"\nvalues = ["a", "a"]', "twice"),
        (FROM_FILE, "cannot read"),
        (BOOLEAN + "\nweight = 0", "at least 0.01"),
        (BOOLEAN + "\nweight = 1e9", "at most 1,000"),
        (TEXT + '\nby = { os = ["a"] }', "a text question takes no `by`"),
        (BOOLEAN + "\nbins = 3", "belongs to a number question"),
        (BOOLEAN + "\nepsilon = 1", "belongs under [privacy]"),
        (BOOLEAN + '\noptional = "yes"', "true or false"),
        (BOOLEAN + '\nmechanism = "magic"', "use one of"),
        (BOOLEAN + '\nmechanism = "matrix"', "settings: matrix"),
        (BOOLEAN + "\np_truth = 0.7", "need a design"),
        (BOOLEAN + "\nmatrix = [[1, 0], [0, 1]]", "infinite"),
        (BOOLEAN + "\nmatrix = [[0.7, 0.2], [0.3, 0.7]]", "sums to 0.9"),
        (category(3) + '\ndesign = "warner"\np_truth = 0.7', "is for 2 values"),
        ('type = "number"\nmin = 0', "max is missing"),
        ('type = "number"\nmin = nan\nmax = 1', "finite"),
        ('type = "number"\nmin = -1e308\nmax = 1e308\nbins = 4', "too far apart"),
        ('type = "number"\nmin = 2\nmax = 1', "min below its max"),
        (NUMBER + "\nbins = true", "count of bins"),
        (NUMBER + "\nbins = 1e12", "count of bins"),
        (NUMBER + "\nbins = [0, nan, 100]", "finite"),
        ('type = "text"\nmax_bytes = 65', "at most 64"),
        (VECTOR + '\naggregation = "safe"', "'shuffle' or 'secure'"),
    ],
)
def test_a_bad_question_is_explained(tmp_path, question, words):
    message = refusal(tmp_path, question)
    assert "question 'q0'" in message
    assert words in message


@pytest.mark.parametrize(
    ("privacy", "words"),
    [
        ("", "give epsilon"),
        ("epsilno = 1", "did you mean 'epsilon'"),
        *((f"epsilon = {bad}", "privacy.epsilon") for bad in ("nan", "inf", 0, -1, "true", '"1"')),
        (f"epsilon = 1{'0' * 400}", "privacy.epsilon"),
        ("epsilon = 1\ndelta = 1", "privacy.delta"),
        ('epsilon = 1\nlocal_epsilon = 2\ndecoys = "off"', "keep one"),
        ("local_epsilon = 2\ntruth_probability = 0.75", "keep one"),
        ("local_epsilon = 40", "at most 20"),
        ("local_epsilon = 5\nmax_local_epsilon = 4", "above max_local_epsilon"),
        ("truth_probability = 0.5", "above 1/2"),
        ("epsilon = 1\nhonest_fraction = 0.0001", "honest_fraction"),
        ("epsilon = 1\nsample_rate = 1e-12", "sample_rate"),
        ("epsilon = 1\npublish_epsilon = 1e-12", "publish_epsilon"),
        ('epsilon = 1\nbudget = "a b"', "budget's name"),
    ],
)
def test_bad_privacy_is_explained(tmp_path, privacy, words):
    assert words in refusal(tmp_path, BOOLEAN, privacy=privacy)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        *((f"ask = {bad}", "a whole number from 1") for bad in (0, -1, 2.5, '"3"', "true")),
        ('by = { os = ["a"] }', "at the top of the file, above the first [table]"),
        ("weight = 2", "belongs under a [[question]]"),
        ("rounds = true", "whole number"),
        ("rounds = 1.5", "whole number"),
        ("rounds = 10001", "at most 10,000"),
        ("period = 60", "with a unit"),
        ('period = "0.5ms"', "whole number of milliseconds"),
        ('period = "0s"', "period must be above 0"),
        ('start = "01/02/2040"', "write a date"),
        ("start = 09:00:00", "write a date"),
        ('expires = "soon"', "or a duration"),
        ("start = 2040-01-02\nexpires = 2040-01-01", "later than start"),
        ("close_at = 10", "close_at must be from min_batch"),
    ],
)
def test_a_bad_collection_is_explained(tmp_path, keys, words):
    assert words in refusal(tmp_path, BOOLEAN, collection=f"min_batch = 1000\n{keys}")


@pytest.mark.parametrize(
    ("questions", "privacy", "words"),
    [
        ([], "", "[[question]]"),
        ([BOOLEAN] * 1001, "", "1 to 1,000 questions"),
        ([SECURE, BOOLEAN], "", "a task of its own"),
        ([SECURE], "sample_rate = 0.5", "sample_rate"),
        ([TEXT], "publish_epsilon = 1", "number and funnel questions, and sets with max_items"),
        (
            [category(9) + '\nmechanism = "oue"'],
            "publish_epsilon = 1",
            "publish_epsilon works only",
        ),
    ],
)
def test_keys_that_do_not_go_together(tmp_path, questions, privacy, words):
    assert words in refusal(tmp_path, *questions, privacy=f"epsilon = 1\n{privacy}")


def with_top_by(folder, *questions):
    path = write_task(folder, *questions)
    path.write_text('by = { os = ["a", "b"], q4 = ["true", "false"] }\n' + path.read_text())
    return path


def test_a_by_at_the_top_is_for_each_question_that_can_take_it_and_has_none(tmp_path):
    own, none = BOOLEAN + "\nby = { app = [1] }", BOOLEAN + "\nby = {}"
    path = with_top_by(tmp_path, NUMBER, own, none, TEXT, BOOLEAN, VECTOR)
    found = [[by.name for by in each.by] for each in read_task_file(path).questions]
    assert found == [["os", "q4"], ["app"], [], [], ["os"], []]


def test_a_question_that_the_files_by_does_not_fit_says_how_to_do_without(tmp_path):
    with pytest.raises(InputError, match=r"'q0' \(with the file's `by`, unless it says by = \{\}"):
        read_task_file(with_top_by(tmp_path, BOOLEAN + '\ndesign = "coin"'))


def test_a_repeated_name_is_refused(tmp_path):
    path = write_task(tmp_path, BOOLEAN, BOOLEAN)
    path.write_text(path.read_text().replace("q1", "q0"))
    with pytest.raises(InputError, match="rename one"):
        read_task_file(path)


def test_the_reference_names_every_key():
    reference = (EXAMPLES.parent / "docs/reference/task-files.md").read_text(encoding="utf-8")
    tables = [PrivacyTable, CollectionTable, *QUESTION_TABLES.values()]
    assert [
        key for each in tables for key in each.model_fields if f"`{key}`" not in reference
    ] == []

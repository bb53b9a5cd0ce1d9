"""Only people count as people: the header rows of survey tools, and rows of units, do not."""

import pytest

from rrproto.planning import read_task_file
from rrproto_cli.files.answers import AnswerFile
from tests.files.test_reading import hours, refusal, smokes

NAMES = "StartDate,IPAddress,ResponseId,Q1,Q2\n"
LABELS = "Start Date,IP Address,Response ID,Did you cycle today?,Minutes of travel\n"
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(5)) + "\n"
RESPONSES = "".join(
    f"2030-01-0{n + 1},192.0.2.{n},R_{n},{('Yes', 'No')[n % 2]},{10 + 5 * n}\n" for n in range(6)
)
QUALTRICS = NAMES + LABELS + IMPORT_IDS + RESPONSES
SURVEY_MONKEY = """RespondentID,Do you cycle?,Do you swim?,Drinks?,,,,Rate,
,Response,Response,Tea,Juice,Water,Gin,Food,Staff
9100000000,Yes,No,Tea,,Water,,Good,Bad
9100000137,No,Yes,,Juice,,,Bad,Good
9100000274,Yes,Yes,Tea,Juice,,,Good,Good
9100000411,Yes,No,,,Water,,Bad,Bad
9100000548,No,Yes,Tea,,,,Good,Bad
9100000685,Yes,Yes,,,Water,,Good,Good
"""
# With this design, the estimate is the share that was reported.
TRUTHFUL = "--design", "warner", "--p-truth", 1, "--json"


@pytest.fixture
def drafted(rrproto, write):
    """Draft a task, and return its questions, the people that it reads, and the notes."""

    def draft(content):
        outcome = rrproto("task", "draft", write(content))
        assert outcome.status == 0, outcome.err
        questions = read_task_file(write(outcome.out, "task.toml")).questions
        people = AnswerFile(write(content), questions).clients
        return {each.name: each.type for each in questions}, people, outcome.err

    return draft


@pytest.mark.parametrize(
    "content",
    [
        QUALTRICS,
        NAMES + LABELS + RESPONSES,
        NAMES + IMPORT_IDS + RESPONSES,
        "Travel survey\n\n" + QUALTRICS.replace("\n", "\n\n"),
        QUALTRICS.replace(",", "\t").encode("utf-16"),
        QUALTRICS.replace("2030-01-04", NAMES + LABELS + IMPORT_IDS + "2030-01-04"),
    ],
    ids=["as exported", "no ids", "no questions", "title", "TSV", "two joined"],
)
def test_qualtrics(rrproto, write, drafted, content):
    questions, people, notes = drafted(content)
    assert (questions, people) == ({"Q1": "boolean", "Q2": "number"}, 6)
    for heading in ("StartDate", "IPAddress", "ResponseId"):
        assert f"Left out '{heading}': it " in notes
    found = rrproto("estimate", write(content), "--column", "Q1", *TRUTHFUL).json
    assert (found["answers"], found["estimates"][1]["share"]) == (6, 0.5)


def test_a_qualtrics_column_is_known_by_its_question_too(rrproto, write):
    data = write(QUALTRICS)
    assert '# "Did you cycle today?"' in rrproto("task", "draft", data).out
    found = rrproto("estimate", data, "--column", "Did you cycle today?", *TRUTHFUL).json
    assert found["answers"] == 6


def test_qualtrics_checkboxes(rrproto, write):
    ids = ",".join(f'"{{""ImportId"":""QID1"",""choiceId"":""{n}""}}"' for n in (1, 2))
    data = write(f"Q1_1,Q1_2\nDrinks? - Tea,Drinks? - Juice\n{ids}\nTea,\n,1\nTea,1\nTea,\n")
    for column, share in (("Q1_1", 0.75), ("Q1_2", 0.5)):
        found = rrproto("estimate", data, "--column", column, *TRUTHFUL).json
        assert found["estimates"][1]["share"] == share


@pytest.mark.parametrize(
    "content",
    [
        SURVEY_MONKEY,
        "Exported in spring\n" + SURVEY_MONKEY,
        "".join(line.partition(",")[2] for line in SURVEY_MONKEY.splitlines(keepends=True)),
    ],
    ids=["as exported", "title", "ids removed"],
)
def test_survey_monkey(rrproto, write, drafted, content):
    questions, people, _ = drafted(content)
    booleans = dict.fromkeys(["Do you cycle?", "Do you swim?"], "boolean")
    ratings = dict.fromkeys(["Rate - Food", "Rate - Staff"], "category")
    assert questions == booleans | ratings | {"Drinks?": "set"}
    assert people == 6
    shares = {"Do you cycle?": 2 / 3, "Drinks? - Tea": 1 / 2, "Juice": 1 / 3, "Water": 1 / 2}
    for column, share in shares.items():
        found = rrproto("estimate", write(content), "--column", column, *TRUTHFUL).json
        assert (found["answers"], found["estimates"][1]["share"]) == (6, pytest.approx(share))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("RespondentID,smokes\n,yes\n2,no\n", "smokes"),
        ("Survey,spring\nid,Response\n1,yes\n2,no\n", "Response"),
    ],
)
def test_an_ordinary_file_is_not_taken_for_an_export(rrproto, write, content, name):
    assert rrproto("estimate", write(content), "--column", name, *TRUTHFUL).json["answers"] == 2


OPTIONAL = smokes(optional=True), hours(optional=True)
PEOPLE = "id,smokes,hours_a_week\n{}\na,yes,10\nb,no,20\n"


@pytest.mark.parametrize("units", [",,h", "-,yes/no,hours per week", "(text),(y/n),[Std.]"])
def test_a_row_of_units_is_no_person(write, units):
    file = AnswerFile(write(PEOPLE.format(units)), OPTIONAL)
    assert (file.clients, file.notes) == (2, ["Row 2 holds units, and was skipped."])


def test_what_may_be_units_is_refused_and_a_person_is_not(write):
    message = refusal(write(PEOPLE.format(",,Stunden")), OPTIONAL)
    assert "row 2: 'Stunden' seems to be in a row of units" in message
    assert "'-' seems to be in a row of units" in refusal(write(PEOPLE.format(",-,-")), OPTIONAL)
    assert AnswerFile(write(PEOPLE.format(",-,-") + "c,no,-\n"), OPTIONAL).clients == 4
    for person in ("c,,", "c,,lots", ",yes,h", ",NA,NA", ",,(4)"):
        assert AnswerFile(write(PEOPLE.format(person)), OPTIONAL).clients == 3


@pytest.mark.parametrize(("twin", "noted"), [("Oslo.", True), ("Ｏｓｌｏ", True), ("OSLO", False)])
def test_values_that_are_nearly_alike_are_pointed_out(drafted, twin, noted):
    _, _, notes = drafted(f"city\nOslo\nRome\n{twin}\n")
    assert (f"has 'Oslo' and '{twin}', which count as different" in notes) == noted


def test_long_headings_keep_their_ends(drafted):
    stem = "Which of these ways of getting to work did you use during the last month?"
    middles = [f"{stem} {n} {stem}" for n in (1, 2)]
    header = ",".join([f"{stem} [Bus]", f"{stem} [Bicycle]", *middles])
    (bus, bicycle, *others), _, _ = drafted(f"{header}\nYes,No,No,No\nNo,Yes,No,Yes\n")
    assert (bus[-5:], bicycle[-9:], len(others)) == ("[Bus]", "[Bicycle]", 2)


def test_every_column_that_is_left_out_is_named(drafted):
    questions, _, notes = drafted("userId,,x,x,paid\n1,a,1,2,yes\n2,b,3,4,no\n")
    assert list(questions) == ["paid"]
    assert "Left out 'userId': it seems to identify people" in notes
    assert "Left out column 2: it has no heading" in notes
    assert notes.count("Left out 'x': another column has the same heading") == 2


@pytest.mark.parametrize("content", ["Oslo,a\nRome,b\nOslo,c\n", "x,39\ny,50\nz,41\n", "yes\nno\n"])
def test_a_missing_header_is_pointed_out(drafted, content):
    assert "seems to have no header" in drafted(content)[2]
    assert "no header" not in drafted("city,n\nOslo,3\nRome,4\n")[2]

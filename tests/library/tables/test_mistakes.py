"""Tables and options that would train a wrong model in silence, and the ordinary ones that resemble them."""

import pytest

from fedelm.errors import InputError


def labelled(*labels):
    return "x,y\n" + "".join(f"{n / 4},{label}\n" for n, label in enumerate(labels * 3))


def feature(*cells):
    return "x,y\n" + "".join(f"{cell},{n % 2}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("usual", "odd"),
    [((0, 1), ("no", "yes")), ((0, 1), ("yes",)), (("no", "yes"), (0, 1)), (("no", "yes"), ("n", "y"))],
)
def test_a_site_with_labels_of_its_own_is_not_all_negative(load, write, usual, odd):
    sites = write(labelled(*usual)), write(labelled(*odd), "odd.csv")
    with pytest.raises(InputError, match=r"Site s2, column 'y'.*every row would be class 0"):
        load(*sites, positive=(str(usual[1]),))


@pytest.mark.parametrize("labels", [(0,), (2,), (7,), (0, 7), (7, 8), ("none",), ("none", 1)])
def test_a_site_may_lack_a_class(load, write, labels):
    sites = write(labelled(0, 1, "none")), write(labelled(*labels), "other.csv")
    assert load(*sites, positive=("1", "2")).schema.classes == ("0", "1")


@pytest.mark.parametrize(("usual", "odd"), [((0, 1), ("no", "yes")), (("no", "yes"), (0, 1))])
def test_scoring_refuses_labels_of_another_kind(load, write, usual, odd):
    table = load(write(labelled(*usual)), positive=(str(usual[1]),))
    with pytest.raises(InputError, match=r"odd.csv, column 'y': the labels are \w+ but positive lists"):
        table.parse(write(labelled(*odd), "odd.csv"))


def test_several_positive_labels_in_one_text(load, write):
    with pytest.raises(InputError, match="as a list"):
        load(write(labelled(0, 1, 2)), positive=("1,2",))


def test_several_missing_codes_in_one_text(load, write):
    with pytest.raises(InputError, match="Repeat the option"):
        load(write(labelled(0, 1)), missing=("x=0,y=9",))
    assert load(write(labelled(0, 1)), missing=("x=0,5",)).kinds == {"x": "number"}


def test_sparse_measurements_are_not_levels(load, write):
    path = write(feature(*"-" * 100, 70.5, 63.1, 92.4, 70.5))
    with pytest.raises(InputError, match=r"line 2, column 'x'.*missing"):
        load(path)
    assert load(path, missing=("-",)).kinds == {"x": "number"}
    assert load(write(feature(*["none"] * 100, *[1, 2, 3] * 5))).kinds == {"x": "category"}


def test_percent_signs_on_some_numbers_only(load, write, small_batches):
    with pytest.raises(InputError, match="line 602, column 'x': this number has a percent sign"):
        load(write(feature(*[55] * 600, "55%")))
    assert load(write(feature(0, "55%", ""))).numbers("x")[1] == 0.55


@pytest.mark.parametrize("rows", [4, 254])
@pytest.mark.parametrize("end", ["Total,9,9\nSource: ward,,\n", "Total (n=120),9,9\n", "Sum,9,9\nMean,1,1\n"])
def test_totals_with_remarks(load, write, small_batches, rows, end):
    with pytest.raises(InputError, match=f"line {rows + 2}: this is a row of totals"):
        load(write("ward,x,y\n" + "a,1,0\nb,2,1\n" * (rows // 2) + end))


def test_total_may_be_a_level(load, write):
    assert len(load(write("knee,x,y\n" + "part,1,0\n" * 4 + "total,2,1\npart,3,1\n")).rows) == 6


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_repeated_header(load, write, mark):
    with pytest.raises(InputError, match="line 6: this row repeats the header"):
        load(write((mark + "ward,y\n" + "a,ill\nb,well\n" * 2) * 2))


def test_levels_may_be_spelled_as_their_columns(load, write):
    text = "smoker,y\n" + "never,n\n" * 100 + "smoker,n\nnever,y\nsmoker,y\n"
    assert len(load(write(text)).rows) == 103


def test_a_title_that_is_taken_for_the_header(load, write):
    with pytest.raises(InputError, match="name its line in skip_rows"):
        load(write("Ward report, 2024\n" + labelled("ill", "well")))


def test_prediction_recommends_no_option_of_training(load, write):
    with pytest.raises(InputError, match="Correct it, or empty it") as caught:
        load(write(labelled(0, 1))).parse(write("x\n1\nabc\n", "new.csv"), targets="absent")
    assert "--" not in str(caught.value)

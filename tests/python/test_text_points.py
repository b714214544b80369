"""Text files of points, as people and spreadsheets save them."""

import json
import re

import numpy as np
import pytest

import voxlace as vl

POINTS = [[289814.15, 4320978.61, -170.5], [289814.64, 4320978.84, 2]]
ROWS = "289814.15,4320978.61,-170.5,7\n289814.64,4320978.84,2,9\n"
CLEAN = "x,y,z,intensity\n" + ROWS
BLANKS = ROWS.replace(",", " ")

VARIANTS = {
    "no header": ROWS,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "bare CR": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "upper case": CLEAN.upper().rstrip(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas among blanks": BLANKS.replace(".", ","),
    "quoted decimal commas": '"289814,15","4320978,61","-170,5",7\n"289814,64","4320978,84",2,9',
    "grouped": "289.814,15;4.320.978,61;\u2212170,5;7\n289 814,64;4'320'978,84;2;9",
    "spaces after commas": CLEAN.replace(",", ", "),
    "blank lines and rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "title": "Survey of 12 March 2024,,,\n2024,3,12\n\n" + CLEAN,
    "title without header": "Site seven\n" + BLANKS,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "units": "X (m) Y (m) Z (m) Intensity\nm m m -\n" + BLANKS,
    "comments": "# note\n" * 400 + BLANKS.replace("\n", " # note\n"),
    "tabs and spaces": BLANKS.replace(" ", " \t", 4),
    "count": "2\n" + BLANKS,
    "joined files": CLEAN.replace(",7\n", ",7\nx,y,z,intensity\n"),
    "another order": "i,z,y,x\n7,-170.5,4320978.61,289814.15\n9,2,4320978.84,289814.64\n",
    "order in a comment": "//Y,X,Z,I\n4320978.61 289814.15 -170.5 7\n4320978.84 289814.64 2 9\n",
    "numbered columns": "0,1,2,3\n" + ROWS.replace(",2,", ",2.0,"),
    "dashes for units": CLEAN.replace("\n", "\n-,-,-,dB\n", 1),
    "dashes without a header": "- - - -\n" + BLANKS,
    "joined files with units": "".join(f"x,y,z,i\n-,-,-,-\n{row}\n" for row in ROWS.split()),
    "decimal commas between commas": ROWS.replace(",", ", ").replace(".", ","),
    "the same with a header": CLEAN.replace(",", ", ").replace(".", ","),
    "groups between commas": "289,814.15, 4,320,978.61, -170.5, 7\n289,814.64, 4,320,978.84, 2, 9",
    "a title as wide as the rows": "Survey of the quarry\n" + BLANKS,
    "a labelled comment": "# Columns: x y z and intensity\n" + BLANKS,
    "survey names": "N|Easting|Elev|i\n4320978.61|289814.15|-170.5|7\n4320978.84|289814.64|2|9",
}


def read(tmp_path, contents, name="a.txt", **options):
    (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return vl.io.read_points(tmp_path / name, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_like_the_clean_file(tmp_path, variant):
    cloud = read(tmp_path, VARIANTS[variant], "A.CSV")
    assert cloud.positions.tolist() == POINTS
    assert [values.tolist() for values in cloud.fields.values()] == [[7, 9]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("header", [",0,1,2", '"",0,1,2', ",4,5,6", "Unnamed: 0,0,1,2"])
@pytest.mark.parametrize("rows", [[[1.5, 2.5, 3.5]], [[0, 1, 2], [7, 8, 9]]])
def test_a_data_frame_with_its_index(tmp_path, rows, header, separator):
    lines = [header, *(",".join(map(str, [i, *row])) for i, row in enumerate(rows))]
    assert read(tmp_path, "\n".join(lines).replace(",", separator)).positions.tolist() == rows


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "contents",
    [
        ",0,1,2,label\n0,1.5,2.5,3.5,1\n1,4.5,5.5,6.5,0\n",
        "0,1,2,label\n1.5,2.5,3.5,1\n4.5,5.5,6.5,0\n",
    ],
)
def test_a_data_frame_with_a_named_column_after_its_numbered_ones(tmp_path, contents):
    cloud = read(tmp_path, contents)
    assert cloud.positions.tolist() == [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]
    assert cloud.fields["label"].tolist() == [1, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("separator", " ,")
@pytest.mark.parametrize(
    "title", ["North wall scan", "SITE A SURVEY", "my point cloud", "Plot 7 east"]
)
def test_a_title_of_three_words_above_three_columns(tmp_path, title, separator):
    contents = f"{title}\n1 2 3\n4 5 6\n".replace(" ", separator)
    assert read(tmp_path, contents).positions.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("extension", [".xyz", ".pts", ".csv"])
def test_a_first_point_that_looks_like_column_numbers_reads_back(tmp_path, extension):
    points = [[0, 1, 2], [3.5, 4.5, 5.5]]
    vl.io.write_points(tmp_path / f"a{extension}", np.array(points))
    assert vl.io.read_points(tmp_path / f"a{extension}").positions.tolist() == points


def test_text_columns_are_left_out_and_holes_are_nan(tmp_path):
    contents = 'name,x,y,z,i\nA,,,,1\n"b, ""c""\nd",1,2,3,\ne,4,5,6,NA\nf,7,8,9,2\n'
    with pytest.warns(UserWarning, match='left out: "name"'):
        cloud = read(tmp_path, contents)
    np.testing.assert_array_equal(cloud.positions[:, 0], [np.nan, 1, 4, 7])
    np.testing.assert_array_equal(cloud.fields["i"], [1, np.nan, np.nan, 2])


@pytest.mark.parametrize(
    ("contents", "cause", "flags", "first"),
    [
        (
            "1,250\t2,500\t3,750\n",
            "decimal comma or group",
            ["--decimal", "comma"],
            [1.25, 2.5, 3.75],
        ),
        ("1,250\t2,500\t3,750\n", "--decimal point", ["--decimal", "point"], [1250, 2500, 3750]),
        (
            "1;1;1\n" * 300 + "0,5;1;1\n",
            "line 301.*--decimal comma",
            ["--decimal=comma"],
            [0.5, 1, 1],
        ),
        ("id,b,a,c\n9,2,1,3\n", "does not name x, y and z", ["--fields", "_,y,x,z"], [1, 2, 3]),
        ("x,y,z\n9,1,2,3\n", "names 3 columns.*--fields", ["--fields", "id,x,y,z"], [1, 2, 3]),
        (
            "101,4320978.61,289814.15,170.5,TREE\n205,4320979.5,289815,171,KERB\n",
            "point number.*--fields id,y,x,z if the northing",
            ["--fields", "id,y,x,z"],
            [289814.15, 4320978.61, 170.5],
        ),
        ("1,500 200,250 300,125\n", "decimal comma", ["--decimal=comma"], [1.5, 200.25, 300.125]),
        ("8,832, 11,160, -8,454\n", "decimal comma", ["--decimal=comma"], [8.832, 11.16, -8.454]),
        ("8,832,11,160,-8,454\n", "commas may stand inside", ["--fields=x,y,z"], [8, 832, 11]),
        ("1,020.5,3.5,4.5\n", "commas may stand inside", ["--fields=x,y,z"], [1, 20.5, 3.5]),
        ("0,1,2\n3,4,5\n", "may be a point, or the numbers", ["--fields=x,y,z"], [0, 1, 2]),
        ("0 1 2\n3.5 4.5 5.5\n", "may be a point, or the numbers", ["--fields=x,y,z"], [0, 1, 2]),
        ("lat lon alt\n2 1 3\n", "does not name x, y and z", ["--fields=y,x,z"], [1, 2, 3]),
        ("Zeit Ost Nord Hoch\n9 1 2 3\n", "does not name x", ["--fields=t,x,y,z"], [1, 2, 3]),
    ],
    ids=range(14),
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(
    voxlace, tmp_path, contents, cause, flags, first
):
    (tmp_path / "a.txt").write_text(contents)
    assert re.search(cause, voxlace("info", "a.txt", status=1).stderr)
    assert json.loads(voxlace("info", *flags, "a.txt", "--json").stdout)["min"] == first


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.csv", CLEAN + "1,2", "line 4 has 2 values.*cut off"),
        ("a.csv", CLEAN + "1,two,3,4\n", 'line 4: "y" is "two"'),
        ("a.csv", CLEAN + '1,2,3,"4\n', "line 4 opens a quote"),
        ("a.csv", CLEAN + "#DIV/0!,2,3,4\n", 'line 4: "x" is "#DIV/0!"'),
        ("a.xyz", "1 2 3x 4\n" + BLANKS, 'line 1: "z" is "3x"'),
        ("a.xyz", "1 2\n3 4\n", "three numbers"),
        ("a.xyz", "\0\1\2", "not text"),
        ("a.pts", "3\n" + BLANKS, "declares 3 points, but has 2"),
        ("a.pts", "x y z i\n3\n" + BLANKS, "declares 3 points, but has 2"),
        ("a.asc", "NCOLS 3\nNROWS 1\nCELLSIZE 1\n1 2 3\n", "Esri grid"),
        ("a.csv", "x,y,z\n-,-,-\n1,2,3\n-,-,-\n", "line 2 may be a row of units"),
    ],
    ids=range(11),
)
def test_bad_text_names_the_line_and_the_cause(tmp_path, name, contents, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, contents, name)


def test_pts_holds_several_scans(tmp_path):
    cloud = read(tmp_path, f"2\n{BLANKS}2\n{BLANKS}", "a.pts")
    assert cloud.positions.tolist() == 2 * POINTS and list(cloud.fields) == ["intensity"]


@pytest.mark.parametrize(("row", "warning"), [("Total,5,7,9", "totals"), ("#3,7,8,9", "comments")])
def test_a_row_that_is_no_point_is_pointed_out(tmp_path, row, warning):
    with pytest.warns(UserWarning) as warnings:
        assert len(read(tmp_path, f"name,x,y,z\na,1,2,3\nb,4,5,6\n{row}\n").positions) == 2
    assert re.search(f"line 4 .*{warning}", str(warnings[-1].message))


@pytest.mark.parametrize("numbers", [range(9), [101, 102, 250, 7]])
def test_a_column_that_counts_the_rows_is_refused(tmp_path, numbers):
    with pytest.raises(ValueError, match=r"may count the rows.*fields="):
        read(tmp_path, "".join(f"{i},1.5,2.5,3.5\n" for i in numbers))


@pytest.mark.filterwarnings("error")
def test_a_grid_of_whole_map_coordinates_has_no_point_numbers(tmp_path):
    rows = [[500_000 + i // 3, 4_000_000.5 + i % 3, 170.25, 7] for i in range(9)]
    cloud = read(tmp_path, "".join(" ".join(map(str, row)) + "\n" for row in rows))
    assert cloud.positions.tolist() == [row[:3] for row in rows]


@pytest.mark.parametrize(
    "contents", ["%time,lat,lon,alt\n5,1,2,3", "# t tx ty tz\n5 1 2 3", "# id x y z\n5 1 2 3 4"]
)
def test_a_header_in_a_comment_that_was_not_used_is_refused(tmp_path, contents):
    with pytest.raises(ValueError, match="line 1 may be a header"):
        read(tmp_path, contents)


@pytest.mark.parametrize(
    "start", ["NA,NA,NA,NA", "1.5,,,", "x,y,z,i\nNA,NA,NA,NA", "x,y,z,i\n5,,,", "x,y,z,i\n,,,a"]
)
@pytest.mark.filterwarnings("ignore:.*such values are NaN")
def test_a_first_row_with_holes_keeps_its_place(tmp_path, start):
    positions = read(tmp_path, f"{start}\n{ROWS}").positions
    assert np.isnan(positions[0, 2]) and positions[1:].tolist() == POINTS


@pytest.mark.filterwarnings("error")
def test_long_integers_keep_their_digits(tmp_path):
    times = [7, 2**60 + 1, -(2**63)] * 100
    contents = "x,y,z,t\n" + "".join(f"1,2,3,{time}\n" for time in times)
    assert read(tmp_path, contents).fields["t"].tolist() == times
    with pytest.raises(ValueError, match=r'line 302: "t" is "0.5".*fields='):
        read(tmp_path, contents + "1,2,3,0.5\n")


def test_an_integer_that_loses_digits_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match='line 3: "t" .* rounded'):
        read(tmp_path, f"x,y,z,t\n1,2,3,NA\n1,2,3,{2**60 + 1}\n")


@pytest.mark.parametrize("count", [0, 50])
@pytest.mark.parametrize("extension", [".csv", ".tsv", ".xyz", ".txt", ".pts"])
def test_written_text_keeps_every_digit_and_names_stay_names(tmp_path, extension, count):
    table = np.random.default_rng(0).normal(size=(count, 4)) * 1e6
    path = tmp_path / f"a{extension}"
    vl.io.write_points(path, table[:, :3], {"=a,b\n": table[:, 3]})
    cloud = vl.io.read_points(path)
    np.testing.assert_array_equal(np.column_stack([cloud.positions, cloud.fields["_=a_b_"]]), table)
    if count:
        delimiter = "," if extension == ".csv" else None
        np.testing.assert_array_equal(np.loadtxt(path, delimiter=delimiter, skiprows=1), table)

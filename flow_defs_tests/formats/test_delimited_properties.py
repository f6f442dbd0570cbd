import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.records.batch import FileFault
from flow_defs_tests.formats.loading import load

AS_WRITTEN = {"trim": False, "null_values": []}
PIECES = ["a", "b7", "é", "漢", "😀", " ", ",", ";", "|", "\t", '"', "'", "\\", "\n", "\r\n", "\r"]
values = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
dialects = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "quotechar": st.sampled_from("\"'"),
        "escapechar": st.sampled_from([None, "\\"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)
line_ends = st.sampled_from(["\n", "\r\n", "\r"])


def tables(cells=values):
    rows = st.integers(0, 3).flatmap(
        lambda n: st.lists(st.lists(cells, min_size=n, max_size=n), min_size=1, max_size=8)
    )
    return rows.map(lambda table: [(f"r{number}", *row) for number, row in enumerate(table)])


def written(row, dialect, line_end):
    output = io.StringIO()
    csv.writer(output, doublequote=not dialect["escapechar"], **dialect).writerow(row)
    return output.getvalue().removesuffix("\r\n") + line_end


def read(records, width, dialect, line_end, **more):
    names = [f"c{position}" for position in range(width)]
    text = written(names, dialect, line_end) + "".join(records)
    quoting = {"quote": dialect["quotechar"], "escape": dialect["escapechar"]}
    return load(text, dict.fromkeys(names, "string"), csv=quoting, **{"content": AS_WRITTEN} | more)


@settings(max_examples=200)
@given(tables(), dialects, line_ends, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_table_reads_back_unchanged(table, dialect, line_end, encoding):
    names = [f"c{position}" for position in range(len(table[0]))]
    records = [written(row, dialect, line_end) for row in [names, *table]]
    outcome = load(
        "".join(records).encode(encoding),
        dict.fromkeys(names, "string"),
        csv={"quote": dialect["quotechar"], "escape": dialect["escapechar"]},
        content=AS_WRITTEN | {"encoding": encoding},
    )
    assert (outcome.rows, outcome.damaged) == (table, [])
    assert outcome.lines == [len("".join(records[: at + 1]).splitlines()) + 1 for at in range(len(table))]


# A later value that starts with a separator, quote or line break can close a stray quote by the rules of CSV itself.
@settings(max_examples=200)
@given(tables(values.map("v".__add__).map(lambda text: text + "v")), dialects, line_ends, st.data())
def test_one_damaged_row_costs_no_other(table, dialect, line_end, data):
    width, quote = len(table[0]), dialect["quotechar"]
    cells = ["x"] * width
    at = data.draw(st.integers(0, width - 1))
    damages = [[*cells, "x"], *([*cells[:at], bad, *cells[at + 1 :]] for bad in (f"{quote}x", f"{quote}x{quote}y"))]
    bad = dialect["delimiter"].join(data.draw(st.sampled_from(damages + [cells[1:]] * (width > 1))))
    records = [written(row, dialect, line_end) for row in table]
    records.insert(data.draw(st.integers(0, len(table))), bad + line_end)
    if width == 1:
        records = [record.replace(f"x{dialect['delimiter']}x", "x,x") for record in records]
    outcome = read(records, width, dialect, line_end)
    assert (outcome.rows, len(outcome.damaged)) == (table, 1)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*PIECES, "a,b\n", "a,b\n", '"x\né",漢\n', ",", "\n"]), max_size=40),
    st.integers(1, 5),
    st.integers(1, 40),
    st.integers(1, 9),
    st.integers(0, 2),
    st.booleans(),
    st.sampled_from(["reject", "pad"]),
)
def test_any_cut_gives_the_same_result(pieces, records, size, step, footer, together, ragged):
    text, schema = "c0,c1\n" + "".join(pieces), {"c0": "string", "c1": "string"}

    def result(**more):
        try:
            return load(text, schema, content=AS_WRITTEN, csv={"skip_footer": footer, "ragged": ragged}, **more)
        except FileFault as fault:
            return str(fault)

    chunking = {"records": records, "megabytes": size / 2**20}
    assert result(chunking=chunking, step=step, together=together) == result()

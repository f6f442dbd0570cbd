import datetime as dt
from decimal import Decimal as D

import pyarrow as pa
import pytest

from flow_defs.problems import FlowError
from flow_defs.usercode.runner import StepRaised

BIG = 2**53 + 1
MOMENT = dt.datetime(2026, 1, 31, 1, 2, 3, 4, dt.UTC)
TABLE = pa.table(
    {
        "id": [BIG, None, 3],
        "n": [BIG, 2, 3],
        "share": [1.5, None, 1e17],
        "amount": pa.array([D("1.10"), None, D("2.25")], pa.decimal128(12, 2)),
        "day": [dt.date(1, 1, 1), None, dt.date(9999, 12, 31)],
        "moment": pa.array([MOMENT, None, MOMENT.replace(year=9999)], pa.timestamp("us", "UTC")),
        "name": ["NA", None, "007"],
        "flag": [True, None, False],
    }
)
RATES = pa.table({"n": [2, 3], "rate": [7, BIG]})


@pytest.fixture
def run(write, code):
    def run(expression, table=TABLE):
        write(f"def step(df, rates): return {expression}")
        return code.call("steps.py:step", table, {"rates": RATES})

    return run


def typed(values):
    return [(type(value), value) for value in values]


def test_every_type_survives_the_trip(write, either):
    write("def step(df): return df")
    for table in (TABLE, TABLE.slice(1, 1), TABLE.slice(0, 0)):
        result = either.call("steps.py:step", table, {})
        assert result.table.equals(table)
        assert result.origins.to_pylist() == list(range(len(table)))


@pytest.mark.parametrize(
    "expression",
    [
        "df.apply(lambda row: row, axis=1)",
        "df.map(lambda value: value)",
        "df.astype(object)",
        "df.astype('category')",
        "pd.DataFrame([row for _, row in df.iterrows()], dtype=object)",
        "pd.concat([df[:1], df[1:]])",
        "df.set_index('id')",
    ],
)
def test_values_survive_being_taken_apart(run, expression):
    result = run(expression).table
    for name in TABLE.column_names:
        assert typed(result[name].to_pylist()) == typed(TABLE[name].to_pylist())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("df.id + 1", [BIG + 1, None, 4]),
        ("df.id % 10", [3, None, 3]),
        ("df.n + df.flag", [BIG + 1, None, 3]),
        ("df.id[1:].fillna(0.5)", [None, 0.5, 3.0]),
        ("df.n.where(df.n < 9, Decimal('0.5'))", [D("0.5"), D(2), D(3)]),
        ("df.amount.mask(df.n == 3, Decimal('0.125'))", [D("1.1"), None, D("0.125")]),
        ("df.name.map({'NA': 1}).fillna(0.5)", [1.0, 0.5, 0.5]),
        ("df.id.fillna(2.0)", [BIG, 2, 3]),
        ("df.moment.dt.strftime('%H:%M:%S')", ["01:02:03", None, "01:02:03"]),
        ("df.amount.fillna(0.1)", [D("1.1"), D("0.1"), D("2.25")]),
        ("df.id.shift()", [None, BIG, None]),
        ("df.id // 2", [BIG // 2, None, 1]),
        ("df.id.map(str, na_action='ignore')", [str(BIG), None, "3"]),
        ("df.id.map(lambda v: None if pd.isna(v) else v)", [BIG, None, 3]),
        ("df.n.apply(lambda v, skip: np.nan if v == skip else v, args=(2,))", [BIG, None, 3]),
        ("df.n.apply(lambda v: pd.Series({'a': v}) if v > 2 else None)['a']", [BIG, None, 3]),
        (f"df.name.map({{'NA': {BIG}}})", [BIG, None, None]),
        (f"df.id.map({{{BIG - 1}: 'wrong', 3: 'three'}})", [None, None, "three"]),
        ("df.id.map(rates.set_index('n').rate)", [None, None, BIG]),
        (f"df.n.map(pd.Series([{BIG}], index=[2]))", [None, BIG, None]),
        ("df[df.n > 2].n.map(lambda v: v if v > 3 else None)", [BIG, None, None]),
        ("df.apply(lambda row: None if row.n == 2 else row.n, axis=1)", [BIG, None, 3]),
        ("df[['n', 'share']].apply(lambda row: f'{row.n}', axis=1)", [str(BIG), "2", "3"]),
        ("df.apply(lambda row: (row.n, 0.5), axis=1, result_type='expand')[0]", [BIG, 2, 3]),
        ("[None if v == 2 else v for v in df.n]", [BIG, None, 3]),
        ("np.where(df.n > 2, df.id, 0)", [BIG, 0, 3]),
        ("df.id.to_numpy()", [BIG, None, 3]),
        ("df.join(rates.set_index('n'), on='n').rate", [None, 7, BIG]),
        ("df.groupby('name').id.transform('max')", [BIG, None, 3]),
        ("df.groupby('flag').id.transform(lambda ids: ids + 1)", [BIG + 1, None, 4]),
        ("df.amount * 2 * 3 * df.n", [D("6.60") * BIG, None, D("40.50")]),
        ("df.amount * Decimal('1.005')", [D("1.1055"), None, D("2.26125")]),
        ("df.amount.map(lambda v: v / 8, na_action='ignore')", [D("0.1375"), None, D("0.28125")]),
        ("[Decimal('0.5'), None, 10**12]", [D("0.5"), None, D(10**12)]),
        ("[Decimal('1e30'), Decimal('NaN'), Decimal('1e-9')]", [f"{10**30}.000000000", None, "0.000000001"]),
        ("[2**70, None, 1]", [str(2**70), None, "1"]),
        ("df.share / 100", [0.015, None, 1e15]),
        ("df.name + '-' + df.n.map(str) + df.n.astype(str)", [f"NA-{BIG}{BIG}", None, "007-33"]),
        ("df.name.astype(pd.ArrowDtype(pa.large_string())) + df.n.map(str)", [f"NA{BIG}", None, "0073"]),
        ("df.n.map(str) + df.name.astype(pd.ArrowDtype(pa.large_string()))", [f"{BIG}NA", None, "3007"]),
        ("np.where(df.name.map(lambda v: v is pd.NA), 'none', 'some')", ["some", "none", "some"]),
        ("df.amount / 4 / 5 / 2", [D("0.0275"), None, D("0.05625")]),
        ("[0.5, np.nan, 1]", [0.5, None, 1.0]),
        ("df.name.str.lower()", ["na", None, "007"]),
        ("df.name.str.len()", [2, None, 3]),
        ("df.day.dt.year", [1, None, 9999]),
        ("df.moment[:2].dt.tz_convert('Asia/Tokyo')", [MOMENT, None, None]),
        ("pd.to_datetime(pd.Series(['2026-01-31T02:02:03.000004+01:00']))", [MOMENT, None, None]),
        ("pd.cut(df.n, [0, 2, 5], labels=['low', 'high'])", [None, "low", "high"]),
        (
            f"[{{'a': {BIG}, 'b': Decimal('1.10')}}, None, {{'c': [dt.date(2026, 1, 2), np.nan]}}]",
            [f'{{"a":{BIG},"b":1.10}}', None, '{"c":["2026-01-02",null]}'],
        ),
        ("[[1, 'a'], [], np.nan]", ['[1,"a"]', "[]", None]),
        ("None", [None] * 3),
    ],
)
def test_ordinary_pandas_stays_exact(run, expression, expected):
    assert typed(run(f"df.assign(x={expression})").table["x"].to_pylist()) == typed(expected)


@pytest.mark.parametrize(
    "expression",
    [
        "pd.DataFrame(df.to_dict('records'))",
        "df.assign(id=np.maximum(df.id, 1))",
        f"df[['n']].merge(pd.DataFrame({{'n': [2], 'id': [{BIG + 2}]}}), how='left')",
        "df.apply(lambda row: pd.Series({'id': row.n, 'half': 0.5}), axis=1)",
    ],
)
def test_integers_that_became_floats_are_refused(run, expression):
    with pytest.raises(FlowError, match=r"column 'id' with floats beyond 2\^53.*Int64") as refusal:
        run(expression)
    assert "9007" not in str(refusal.value)


@pytest.mark.parametrize(
    "statement",
    [
        "df.loc[0, 'id'] = 0.5",
        "df.loc[:, 'id'] = [1, 2, Decimal('2.5')]",
        "df.loc[0, 'day'] = dt.datetime(2026, 1, 1, 12)",
        "df = df[['id']].fillna(0.5)",
        "df.merge(df[['n']]).sort_values('n').id.replace(3, 0.5)",
        "df.id.shift(fill_value=0.5)",
    ],
)
def test_a_value_is_never_cut_to_fit_its_column(write, code, statement):
    write(f"def step(df): {statement}; return df")
    with pytest.raises(StepRaised, match="TypeError"):
        code.call("steps.py:step", TABLE, {})


def test_large_floats_pass_where_no_integer_could_have_been_rounded(write, code):
    write("def step(df): return df * 2")
    assert code.call("steps.py:step", TABLE.select(["share"]), {}).table["share"].to_pylist() == [3.0, None, 2e17]


def test_large_floats_can_be_declared(run):
    assert run("df.assign(x=df.share.astype('Float64') * 2)").table["x"].to_pylist() == [3.0, None, 2e17]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "returned nothing"),
        ("df.name", "returned a Series"),
        ("df[['id', 'id']]", "more than one column named 'id'"),
        ("df.assign(ID=1)", "more than one column named 'ID'"),
        ("df[[]]", "rows without columns"),
        ("df.groupby('name').agg({'n': ['min', 'max']})", "name is a tuple"),
        ("df.assign(x=['private', 1, None])", "column 'x' with a mix of int and text"),
        ("df.assign(x=[dt.date.min, dt.datetime.max, None])", "a mix of date and timestamp"),
        ("df.assign(x=[1.5, True, None])", "a mix of bool and float"),
        (f"df.assign(x=[1.5, {BIG}, None])", "no one type can hold exactly"),
        ("df.assign(x=[{'private'}, None, None])", "column 'x' with set values"),
        ("df.assign(x=pd.Timestamp('2026-01-01 00:00:00.000000001'))", "finer than a microsecond"),
        ("df.assign(x=pd.cut(df.n, [0, 2, 5]))", "astype"),
        ("df.assign(x=1j)", "complex"),
    ],
)
def test_an_unusable_result_is_named_without_its_values(run, expression, message):
    with pytest.raises(FlowError, match=message) as refusal:
        run(expression)
    assert "private" not in str(refusal.value)


def test_a_column_without_values_keeps_its_type(run):
    schema = run("df.assign(day=None, amount=np.nan, new=None)").table.schema
    assert [schema.field(name).type for name in ("day", "amount", "new")] == [
        pa.date32(),
        TABLE["amount"].type,
        pa.null(),
    ]


def test_a_bare_empty_frame_is_no_rows(run):
    assert run("pd.DataFrame()").table.equals(TABLE.slice(0, 0))


def test_string_views_work_as_strings(run):
    table = pa.table({"name": pa.array(["a", None], pa.string_view())})
    assert run("df.assign(name=df.name.str.upper())", table).table["name"].to_pylist() == ["A", None]


@pytest.mark.parametrize(
    ("expression", "origins", "columns"),
    [
        ("df[df.n < 9][['n']]", [1, 2], ["n"]),
        ("df.sort_values('n')[['n']]", [1, 2, 0], ["n"]),
        ("df.assign(x=[[1, 2], [3], [4]]).explode('x')[['x']]", [0, 0, 1, 2], ["x"]),
        ("df.groupby('name')[['n']].apply(lambda rows: rows)", [2, 0], ["name", "n"]),
        ("df[['n']].reset_index()", None, ["n"]),
        ("df[['n']].merge(rates)", None, ["n", "rate"]),
        ("df.groupby(['name', 'flag'])[['amount']].sum()", None, ["name", "flag", "amount"]),
        ("df[['n']].set_index('n', drop=False)", None, ["n"]),
        ("df[['n']].reindex(pd.RangeIndex(4, name='_record'))", None, ["n"]),
    ],
)
def test_rows_are_traced_by_the_index(run, expression, origins, columns):
    result = run(expression)
    assert (result.origins and result.origins.to_pylist(), result.table.column_names) == (origins, columns)

from decimal import Decimal, localcontext

import polars as pl
import psycopg
from hypothesis import given, settings
from hypothesis import strategies as st

from flow_defs.spec.systems import PostgresSystem
from flow_defs.targets.postgres.session import Session


@st.composite
def decimals(draw):
    precision = draw(st.integers(1, 38))
    scale, most = draw(st.integers(0, precision)), 10**precision - 1
    numbers = draw(
        st.lists(st.none() | st.sampled_from([0, most, -most]) | st.integers(-most, most), min_size=1, max_size=5)
    )
    with localcontext(prec=60):
        return precision, scale, [None if number is None else Decimal(number).scaleb(-scale) for number in numbers]


def test_every_decimal_arrives_exactly(database_url):
    session = Session("dw", PostgresSystem(type="postgres", url=database_url), None)

    @settings(max_examples=150)
    @given(decimals())
    def check(case):
        precision, scale, values = case
        session.rows(f"DROP TABLE IF EXISTS t; CREATE TABLE t (n numeric({precision}, {scale}))")
        session.copy_frame("t", pl.DataFrame({"n": pl.Series(values, dtype=pl.Decimal(precision, scale))}))
        with psycopg.connect(database_url) as reader:
            assert [value for (value,) in reader.execute("SELECT n FROM t")] == values

    check()
    session.close()

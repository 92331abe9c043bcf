import duckdb
import narwhals as nw

from bayesope.columns.plan import _all


def test_the_rules_of_statistics_with_very_many_columns_fit_in_one_query():
    rows = nw.from_native(duckdb.connect().sql("select unnest([-1, 700, 1199]) as x"))
    holds = _all([nw.col("x") != number for number in range(1_200)])
    assert rows.filter(holds).to_native().fetchall() == [(-1,)]

//! Tables of more than one of DuckDB's row groups, which take another way into it, and several steps into Postgres.

use serde_json::json;

use super::Pair;

const TABLE: &str = "create table t (id int primary key, u uuid, d numeric(9,2), i interval, a int[], j jsonb, s text);
    insert into t select n, md5(n::text)::uuid, n / 100.0, case when n % 2 = 0 then n * interval '1 s' end, array[n, null],
      jsonb_build_object('n', n), nullif(repeat('é', n % 20), '') from generate_series(1, 130000) n; analyze t";

#[test]
fn every_value_of_a_large_table_arrives_and_is_swept() {
    for pair in Pair::either(TABLE) {
        pair.sync("--table t");
        pair.after("delete from t where id % 1000 = 0; update t set s = 'new' where id = 7", "--table t");
        let summary = "select concat_ws(' ', count(*), count(distinct u), sum(d), count(i), extract(epoch from max(i))::int, \
                       sum(a[1]), count(a[2]), sum((j ->> 'n')::int), sum(length(s)), count(s)) from t";
        assert_eq!(pair.rows(&format!("{summary} where not _sync_deleted")), json!([[pair.source.value(summary)]]));
        assert_eq!(
            pair.rows("select count(*), min(id) from t where _sync_deleted and d = id / 100.0"),
            json!([[130, 1000]])
        );
    }
}

#[test]
fn a_value_that_duckdb_refuses_ends_a_large_load_whole() {
    let pair = Pair::new("create table t as select n as id from generate_series(1, 300000) n");
    pair.folder.execute("create table t (id integer check (id <> 5000)); insert into t values (0)");
    pair.run("sync", "--table t --adopt --mode append").exits(1).says("CHECK");
    assert_eq!(pair.rows("select * from t"), json!([[0]]));
}

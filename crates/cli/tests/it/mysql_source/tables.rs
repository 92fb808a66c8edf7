//! Reads of tables, views and queries.

use alluvion_core::{Status, Stop, Table, TableOptions};
use serde_json::json;

use super::{TWO_ROWS, both, either};
use crate::pair::stop_at_second;

#[test]
fn tables_views_and_queries_load_whatever_their_names() {
    let setup = format!(
        "{TWO_ROWS}; create view v as select id, n * 1.5 as half from t; create table `it's ``odd` (`a b` int not null, unique (`a b`)); insert into `it's ``odd` values (1)"
    );
    for pair in either(&setup) {
        pair.sync("");
        pair.sync("--table q --query 'select s, sum(n) as total from t group by s;' --key s");
        pair.change("delete from t where id = 1", "").exits(0);
        let all = "select (select sum(a_b) from it_s_odd), (select sum(half)::int from v), (select sum(total)::int from q), count(*) from t where _sync_deleted";
        assert_eq!(pair.rows(all), json!([[1, 3, 3, 1]]));
    }
}

#[test]
fn a_first_load_goes_on_by_a_key_in_the_columns_own_collation() {
    let setup = "create table t (shop varchar(9) charset latin1, id bigint unsigned, body text, primary key (shop, id));
        create table d (n int); insert into d values (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
        insert into t select elt(a.n % 3 + 1, 'É', 'f', 'it''s'), 18446744073709550000 + a.n * 100 + b.n * 10 + c.n, repeat('x', 5000) from d a, d b, d c";
    for pair in either(setup) {
        let run = |at_step: fn(u32, &Stop)| {
            let (source, found) = crate::support::open_source(&pair.source.url(), "t", &Stop::default());
            let table = Table::resolve(found, TableOptions::default()).unwrap();
            pair.in_steps(source.as_ref(), table, &Stop::default(), at_step)
        };
        let (first, second) = (run(stop_at_second), run(|_, _| {}));
        assert!(first.status == Status::Interrupted && first.tables[0].counts.read < 1000, "{first:?}");
        assert_eq!((&second.id, second.tables[0].counts.read), (&first.id, 2000));
        pair.run("verify", "--table t").exits(0);
    }
}

#[test]
fn a_cursor_waits_for_a_transaction_that_commits_late() {
    for pair in
        both("create table t (id int primary key, at timestamp(6) null); insert into t values (1, '2020-01-01')")
    {
        pair.sync("--cursor at");
        let mut late = pair.source.session();
        late.sql("begin; insert into t values (2, '2020-01-02')");
        pair.change("insert into t values (3, '2020-01-03'), (4, null), (5, '2037-01-01')", "--cursor at").exits(0);
        late.sql("commit");
        pair.change("insert into t values (6, '2020-01-04')", "--cursor at").exits(0);
        assert_eq!((pair.rows("select count(*) from t"), pair.read("--cursor at")), (json!([[6]]), 0));
    }
}

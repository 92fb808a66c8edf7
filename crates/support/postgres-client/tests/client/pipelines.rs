use alluvion_core::{Class, Stop};
use alluvion_postgres_client::{Answer, Client, Failed, Statement};
use alluvion_testing::postgres::Server;

use crate::support::{fails, request, value, wait_until};

fn plain<'a>(statements: &[&'a str]) -> Vec<Statement<'a>> {
    statements.iter().map(|sql| Statement::plain(sql)).collect()
}

fn counts(answers: &[Answer]) -> Vec<u64> {
    answers.iter().map(|answer| answer.count).collect()
}

#[track_caller]
fn fails_at(result: Result<Vec<Answer>, Failed>, place: usize, words: &str) {
    let Failed { answers, error } = result.unwrap_err();
    assert_eq!(answers.len(), place, "{error}");
    fails(Err::<(), _>(error), Class::System, words);
}

/// Also run through a pooler.
pub fn copies_among_statements(client: &mut Client) {
    let (ahead, copy) = (plain(&["BEGIN", "CREATE TEMP TABLE p (n int)"]), "COPY p FROM STDIN");
    for rows in [1, 500_000] {
        let data = "1\n".repeat(rows);
        let mut refused = client.copy_in_after(&plain(&["SELECT 1", "SELECT 1 / 0"]), copy).unwrap();
        drop(refused.write(data.as_bytes()));
        fails_at(refused.finish_before(&plain(&["SELECT 2"])), 1, "division by zero");
        drop(client.copy_in_after(&ahead, copy).unwrap());
        client.batch("ROLLBACK").unwrap();

        let mut taken = client.copy_in_after(&ahead, copy).unwrap();
        taken.write(data.as_bytes()).unwrap();
        let answers = taken.finish_before(&plain(&["INSERT INTO p VALUES (2), (2)", "COMMIT"])).unwrap();
        assert_eq!(counts(&answers), [0, 0, rows as u64, 2, 0]);

        let (mut back, out) = (Vec::new(), "COPY (SELECT n FROM p WHERE n = 2) TO STDOUT");
        let answers = client.copy_out_between(&plain(&["SELECT 1"]), out, &plain(&["DROP TABLE p"]), &mut |row| {
            back.extend_from_slice(row);
            Ok(())
        });
        assert_eq!((counts(&answers.unwrap()), &back[..]), (vec![1, 2, 0], &b"2\n2\n"[..]));
    }
}

#[test]
fn statements_go_ahead_of_a_copy_and_behind_it() {
    copies_among_statements(&mut Server::shared().database().client());
}

#[test]
fn each_statement_has_its_answer_and_a_failure_skips_the_rest() {
    let mut client = Server::shared().database().client();
    let insert = Statement::new("INSERT INTO t VALUES ($1), ($2) RETURNING n", &[Some("1"), None]);
    let answers = client.pipeline(&[Statement::plain("CREATE TABLE t (n int)"), Statement::plain(""), insert]).unwrap();
    assert_eq!(counts(&answers), [0, 0, 2]);
    assert_eq!(answers[2].rows, [[Some("1".to_owned())], [None]]);

    fails_at(client.pipeline(&plain(&["BEGIN", "DELETE FROM t", "SELECT 1 / 0", "COMMIT"])), 2, "division by zero");
    client.batch("ROLLBACK").unwrap();
    assert_eq!(value(&mut client, "SELECT count(*) FROM t"), "2");
    client.batch("BEGIN; SELECT 1 / 0").unwrap_err();
    fails_at(client.pipeline(&plain(&["COMMIT"])), 0, "rolled back");
}

#[test]
fn a_stop_cancels_the_statements_before_a_commit() {
    let (database, stop) = (Server::shared().database(), Stop::default());
    let mut client = Client::connect(&database.config(), &stop).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let sleeping = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
            let mut watcher = database.client();
            wait_until(|| !watcher.query(sleeping, &[]).unwrap().is_empty());
            request(&stop);
        });
        let ended = client.pipeline(&plain(&["ROLLBACK", "BEGIN", "SELECT pg_sleep(600)", "COMMIT"]));
        fails(ended.map_err(Into::into), Class::Stopped, "");
    });
    assert!(!client.is_broken());
}

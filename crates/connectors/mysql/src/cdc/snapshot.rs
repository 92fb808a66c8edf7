//! Snapshots whose place in the log is known. A server logs a transaction a moment before its rows can be seen.

use std::time::{Duration, Instant};

use alluvion_core::{Class, Error, Result, Table, Waiting};
use alluvion_source_kit::can_replay_log;

use super::gtid::Gtid;
use super::point::{self, Point};
use super::reader::{Item, Reader, Xa};
use super::statement::{Effect, Statement};
use crate::catalog::{Name, Relation};
use crate::client::{Session, has_code};
use crate::read::SNAPSHOT;

/// How long to wait for commits in progress to finish, or for a moment without any.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How long to wait for a moment without commits, if the table can be locked instead.
const SHORT_WAIT: Duration = Duration::from_secs(1);

/// Starts a copy's transaction, and returns a point before which it sees every transaction. Except for a merge, it also
/// sees none after that point. A table whose engine has no snapshots is locked instead, and stays locked.
pub fn begin(session: &mut Session, table: &Table) -> Result<Point> {
    let name = Name::of(&table.source);
    if needs_exact_point(table) && !Relation::find(session, &table.source)?.has_snapshots() {
        lock(session, &name)?;
        return point::exact(point::end(session)?, session);
    }
    if session.is_mariadb {
        let before = point::end(session)?;
        let point = of_mariadb(session, &before)?;
        // Where the log has not moved, its GTIDs are known without a read of its file.
        let is_exact = point == before && point::end(session)? == before;
        return if is_exact { Ok(point) } else { point::exact(point, session) };
    }
    if !needs_exact_point(table) {
        let point = committed_end(session)?;
        return session.execute(SNAPSHOT).map(|()| point);
    }
    let may_lock = may_lock(session, &name)?;
    if let Some(point) = between_commits(session, &name, if may_lock { SHORT_WAIT } else { LONGEST_WAIT })? {
        return Ok(point);
    }
    if !may_lock {
        let error = Error::system(
            "the table is written without a pause, so its copy cannot be matched to an exact place in the log",
        );
        return Err(error.hint("grant LOCK TABLES on its database, so that Alluvion can lock it briefly"));
    }
    let mut locker = Session::connect(&session.config)?;
    lock(&mut locker, &name)?;
    let point = point::end(session)?;
    session.execute(SNAPSHOT).map(|()| point)
}

pub fn needs_exact_point(table: &Table) -> bool {
    !can_replay_log(table)
}

/// Starts a transaction that sees every transaction before the point.
pub fn including(session: &mut Session, point: &Point) -> Result<()> {
    if session.is_mariadb {
        return wait(session, |session| Ok(!of_mariadb(session, point)?.is_before(point)));
    }
    match point.gtids.as_ref().filter(|gtids| !gtids.is_empty()) {
        Some(gtids) => wait(session, |session| Ok(point::end(session)?.gtids.is_none_or(|done| done.includes(gtids))))?,
        None => drop(committed_end(session)?),
    }
    session.execute(SNAPSHOT)
}

/// Whether the user may lock tables. The server checks that right before it looks for the table, so locking a
/// nonexistent one tests it without taking a lock.
pub fn may_lock(session: &mut Session, table: &Name) -> Result<bool> {
    const DATABASE_DENIED: u16 = 1044;
    let unknown = Name { table: "alluvion: no such table".to_owned(), ..table.clone() };
    match session.execute(&format!("LOCK TABLES {} READ", unknown.sql())) {
        Err(error) if error.class == Class::System => Ok(!has_code(&error, &[DATABASE_DENIED])),
        locked => locked.and_then(|()| session.execute("UNLOCK TABLES")).map(|()| true),
    }
}

/// The timeout is short, because new writers queue behind the lock while it waits for the current ones.
fn lock(session: &mut Session, table: &Name) -> Result<()> {
    let usual = session.value("SELECT @@lock_wait_timeout")?;
    session.execute("SET lock_wait_timeout = 2")?;
    session.execute(&format!("LOCK TABLES {} READ", table.sql()))?;
    session.execute(&format!("SET lock_wait_timeout = {usual}"))
}

/// Starts a snapshot, and returns `near` with the snapshot's file and offset.
fn of_mariadb(session: &mut Session, near: &Point) -> Result<Point> {
    session.execute(SNAPSHOT)?;
    let mut status = |name: &str| {
        session.rows(&format!("SHOW STATUS LIKE 'binlog_snapshot_{name}'")).map(|rows| rows.concat().pop().flatten())
    };
    let (file, offset) = (status("file")?, status("position")?.and_then(|offset| offset.parse().ok()));
    let (file, offset) =
        file.zip(offset).ok_or_else(|| Error::system("MariaDB has given no position for its snapshot"))?;
    Ok(Point { file, offset, ..near.clone() })
}

fn wait(session: &mut Session, mut is_over: impl FnMut(&mut Session) -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    let mut waiting = Waiting::start();
    while !is_over(session)? {
        waiting.tell(|| "a transaction that the source has logged to commit".to_owned());
        if started.elapsed() > LONGEST_WAIT {
            let message = "the source has logged a transaction, and has not committed it within a minute";
            return Err(Error::transient(message));
        }
        session.config.stop.sleep(Duration::from_millis(10))?;
    }
    Ok(())
}

/// How many transactions MySQL has logged and not yet committed.
fn commits_under_way(session: &mut Session) -> Result<usize> {
    let anonymous =
        session.rows("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")?.concat().pop().flatten();
    let with_gtid = session.value("SELECT @@global.gtid_owned")?.matches('#').count();
    Ok(anonymous.and_then(|count| count.parse().ok()).unwrap_or(0) + with_gtid)
}

/// The end of MySQL's log, once all transactions before it are visible. With GTIDs there is no wait, since a GTID
/// counts as executed only then.
fn committed_end(session: &mut Session) -> Result<Point> {
    let end = point::end(session)?;
    if end.gtids.is_some() || commits_under_way(session)? == 0 {
        return Ok(end);
    }
    // Commits end in the order of the log, so those under way are its last ones.
    let is_ordered = session.value("SELECT @@binlog_order_commits")? == "1";
    let (mut reader, mut later) = (Reader::start(&session.config, &end)?, 0);
    wait(session, |session| {
        let (now, under_way) = (point::end(session)?, commits_under_way(session)?);
        while is_ordered && reader.is_before(&now) {
            let was_in_transaction = reader.transaction.is_some();
            reader.next()?;
            later += usize::from(was_in_transaction && reader.transaction.is_none());
        }
        Ok(under_way <= later)
    })?;
    Ok(end)
}

/// Takes snapshots until no commit around the start of one has touched the table.
fn between_commits(session: &mut Session, table: &Name, patience: Duration) -> Result<Option<Point>> {
    let (started, mut reader, mut commits) = (Instant::now(), None, Vec::<(Point, Option<Gtid>)>::new());
    let table = table.folded(session.ignores_case);
    loop {
        let before = committed_end(session)?;
        let is_quiet = commits_under_way(session)? == 0;
        session.execute(SNAPSHOT)?;
        let after = point::end(session)?;
        if is_quiet && before == after {
            return Ok(Some(before));
        }
        let reader = match &mut reader {
            Some(reader) => reader,
            None => reader.insert(Reader::start(&session.config, &before)?),
        };
        while reader.is_before(&after) {
            let touches = match reader.next()? {
                Item::Table(event) => event.name.folded(session.ignores_case) == table,
                Item::Statement(event) => Statement::new(&event, session).effect_on(&table) != Effect::Nothing,
                Item::Xa(Xa::Commit(_)) => true,
                _ => false,
            };
            commits.extend(touches.then(|| (reader.point.clone(), reader.gtid())));
        }
        commits.retain(|(start, gtid)| !before.follows(start, *gtid));
        if commits.is_empty() {
            return Ok(Some(before));
        }
        if started.elapsed() > patience {
            return session.execute("COMMIT").map(|()| None);
        }
        session.config.stop.sleep(Duration::from_millis(10))?;
    }
}

//! The rights and settings that a sync needs at the source. Each one that is missing comes with what fixes it.

use alluvion_core::{Class, Error, Extract, Result, Table};
use alluvion_source_kit::lacks;

use crate::cdc::{Filter, Reader};
use crate::client::Session;
use crate::{catalog, cdc};

/// Checks the log's settings: those that stop a job, and those that may cause a new copy. Other rights are tested by
/// reading each table's first rows.
pub fn all(session: &mut Session, tables: &[&Table]) -> Result<Vec<Error>> {
    if !tables.iter().any(|table| table.extract == Extract::Log) {
        return Ok(Vec::new());
    }
    let mut problems = of_log(session)?;
    if let Some(filter) = Filter::read(session)? {
        let problem = format!("the source's log is filtered by {filter}, which can hide a TRUNCATE or an ALTER TABLE");
        problems.push(Error::system(problem).hint("start the server without that option"));
    }
    if let Some(None) = rds_retention(session)? {
        problems.push(lacks(
            "the source's `binlog retention hours` is not set, so RDS deletes its log within minutes".to_owned(),
            "CALL mysql.rds_set_configuration('binlog retention hours', 168)".to_owned(),
        ));
    }
    Ok(problems)
}

/// What keeps the whole log from being read.
pub fn of_log(session: &mut Session) -> Result<Vec<Error>> {
    let settings = session.rows(
        "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_value_options')",
    )?;
    let mut problems = Vec::new();
    for setting in settings {
        let [Some(name), Some(value)] = setting.as_slice() else { continue };
        let wanted = [("log_bin", "ON"), ("binlog_format", "ROW"), ("binlog_row_image", "FULL")]
            .into_iter()
            .find(|(own, _)| own == name)
            .map_or("", |(_, wanted)| wanted);
        if value == wanted {
            continue;
        }
        let is_rds = is_rds(session)?;
        if name == "log_bin" {
            return Ok(vec![Error::system("the source has no binary log").hint(match is_rds {
                true => {
                    "turn on automated backups; on Aurora, set binlog_format to ROW in the cluster's parameter group"
                }
                false => "start it with log_bin, a server_id, and binlog_format = ROW",
            })]);
        }
        let problem = format!("the source's {name} is {value}");
        problems.push(match is_rds {
            true => Error::system(problem).hint(format!("set {name} to '{wanted}' in its parameter group.")),
            false => lacks(problem, format!("SET GLOBAL {name} = '{wanted}'")),
        });
    }
    let may_read = cdc::status_row(session)?.is_some()
        && match cdc::end(session).and_then(|end| Reader::birth_of(&session.config, &end.file)) {
            Err(error) if error.class == Class::System => false,
            tried => tried.map(|_| true)?,
        };
    if !may_read {
        let grant = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}", catalog::account(session)?);
        problems.push(lacks("the user may not read the log".to_owned(), grant));
    }
    Ok(problems)
}

fn is_rds(session: &mut Session) -> Result<bool> {
    Ok(session.value("SELECT @@basedir")?.starts_with("/rdsdbbin") || rds_retention(session)?.is_some())
}

/// The hours for which Amazon RDS keeps the log, if they are set. None elsewhere, and if the user may not ask.
fn rds_retention(session: &mut Session) -> Result<Option<Option<String>>> {
    let rows = match session.rows("CALL mysql.rds_show_configuration") {
        Err(error) if error.class == Class::System => return Ok(None),
        rows => rows?,
    };
    Ok(rows.into_iter().find_map(|row| match row.as_slice() {
        [Some(name), hours, ..] if name == "binlog retention hours" => Some(hours.clone()),
        _ => None,
    }))
}

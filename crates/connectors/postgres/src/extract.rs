//! One extract of a table, a view or a query: all of it, what is new by its cursor, or the copy that a log starts from.

use alluvion_core::{Change, Extract, Extracted, Output, Position, Range, Renamed, Result, Table};
use alluvion_postgres_client::{Client, Config, quote_name, quote_text};
use alluvion_source_kit::{Partial, SqlOptions, can_replay_log, places, read_position, stored};
use serde::{Deserialize, Serialize};

use crate::catalog::definition::Definition;
use crate::catalog::{Cluster, Relation};
use crate::cdc::{Backlog, Copy, Reached};
use crate::read::cursor::{Cursor, OpenTransactions};
use crate::read::replica::Replica;
use crate::read::scan::Scan;
use crate::read::snapshot::Lsn;
use crate::read::survey::{Survey, Surveyor};
use crate::source::PostgresSource;
use crate::types::rows::Column;

/// A table's position. Stored in the destination, so its format must stay readable.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    #[serde(flatten)]
    reached: Reached,
    /// None under CDC, where the copy's signature serves the same purpose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    definition: Option<Definition>,
}

/// Finds the renamed columns of a table that is read in full or by its cursor.
pub fn renamed_columns(
    client: &mut Client,
    cluster: Cluster,
    table: &Table,
    position: &Position,
) -> Result<Option<Renamed>> {
    let mut progress: Progress = read_position(position)?;
    let Some(definition) = &mut progress.definition else { return Ok(None) };
    let columns = definition.rename(client, cluster, &table.source)?;
    progress.reached.bookmark.iter_mut().for_each(|bookmark| bookmark.rename(&columns));
    Ok((!columns.is_empty()).then(|| Renamed { columns, unfollowed: Vec::new(), position: stored(&progress) }))
}

pub fn table(
    source: &PostgresSource,
    client: &mut Client,
    cluster: Cluster,
    table: &Table,
    position: Option<&Position>,
    output: &mut dyn Output,
) -> Result<Extracted> {
    let progress: Progress = position.map(read_position).transpose()?.unwrap_or_default();
    let relation = source.query_of(table).is_none().then(|| Relation::find(client, &table.source)).transpose()?;
    let relation = relation.as_ref();
    let for_log = relation.filter(|_| table.extract == Extract::Log && output.keeps_position());
    if let Some(relation) = for_log {
        Copy::wait_for_writers(client, relation, output)?;
    }
    let continues = (progress.reached.bookmark.is_some() && progress.reached.after.is_none()) || output.takes_over();
    let needs_exact_copy = for_log.is_some() && !can_replay_log(table);
    let read = Read { source, cluster, table, relation, for_log, progress };
    match source.replica.as_ref().filter(|_| !continues && !needs_exact_copy) {
        Some(replica) if relation.map_or(Ok(true), |relation| Replica::has_rows_of(client, relation))? => {
            replica.with(&source.stop, |own| {
                let replayed = replica.catch_up(own, client, cluster, output)?;
                read.run(own, &replica.config, Some((client, replayed)), output)
            })
        }
        _ => read.run(client, &source.config, None, output),
    }
}

struct Read<'a> {
    source: &'a PostgresSource,
    cluster: Cluster,
    table: &'a Table,
    relation: Option<&'a Relation>,
    /// The same as `relation` if this extract is a copy for CDC, otherwise None.
    for_log: Option<&'a Relation>,
    progress: Progress,
}

impl Read<'_> {
    /// For `behind`, see [`Copy::begin`].
    fn run(
        self,
        client: &mut Client,
        config: &Config,
        behind: Option<(&mut Client, Lsn)>,
        output: &mut dyn Output,
    ) -> Result<Extracted> {
        let Self { source, cluster, table, relation, for_log, progress: Progress { mut reached, mut definition } } =
            self;
        let resume_from = table.resume_from.as_deref().filter(|_| output.takes_over());
        let (query, after) = (source.query_of(table), reached.after.take());
        let from = relation.map_or_else(|| SqlOptions::subquery(query.unwrap_or_default()), Relation::own_rows);
        let by_cursor = table.extract == Extract::Incremental && after.is_none();
        let before = by_cursor.then(|| OpenTransactions::ask(client)).transpose()?;

        let surveyor = Surveyor { client, cluster, table, native_types: output.native_types() };
        let Survey { columns, cluster, definition: mut now, size } = match relation {
            Some(relation) => surveyor.relation(relation, !by_cursor)?,
            None => surveyor.query(&from)?,
        };
        let mut conditions = None;
        // A first load that continues keeps the definition that it began with.
        if after.is_none()
            && (by_cursor || (table.extract == Extract::Full && relation.is_some() && output.keeps_position()))
        {
            let (cluster, earlier) = (&cluster, definition.take());
            earlier.iter().for_each(|earlier| now.inherit_dropped(earlier));
            if let Some(before) = before {
                let (from, columns, definition, earlier_definition) = (&from, &columns, &now, earlier.as_ref());
                let mut cursor =
                    Cursor { client, table, relation, from, columns, cluster, definition, earlier_definition, output };
                let plan = cursor.plan(reached.bookmark.take(), resume_from, before)?;
                (conditions, reached.bookmark) = (plan.conditions, Some(plan.bookmark));
            }
            definition = Some(now);
        }
        if let Some(relation) = for_log {
            let mut copy = Copy::begin(client, relation, reached.copy.take().filter(|_| after.is_some()), behind)?;
            copy.inherit_dropped(output.earlier_position());
            reached.copy = Some(copy);
        }

        let mut backlog = None;
        if let Some((relation, bookmark)) = for_log.zip(resume_from) {
            let found = Backlog::read(client, table, relation, source.old_slots_of(table), bookmark)?;
            backlog = found
                .map_err(|reason| output.warn(format!("the adopted table is read in full, because {reason}")))
                .ok();
        }
        if let Some(range) = &table.range {
            conditions = Some(vec![within(range, &columns)?]);
        }
        let mut lists_keys = conditions.is_some() && table.lists_keys();
        let is_whole = conditions.is_none() && backlog.is_none();
        let partial = if is_whole { Partial::of(table, |sql| client.query(sql, &[]))? } else { None };
        if let Some(partial) = &partial {
            (conditions, lists_keys) = (Some(vec![within(&partial.range, &columns)?]), partial.lists_keys(output));
        }
        let place = format!("{} row", table.source.name);
        let commits = !lists_keys && backlog.is_none() && conditions.as_ref().is_none_or(|all| all.len() == 1);
        let mut scan = Scan {
            client,
            source,
            config,
            relation,
            size,
            from: &from,
            place: &place,
            columns: &columns,
            change: None,
            commits,
            output,
        };
        let key = || -> Result<Vec<Column>> {
            Ok(places(&columns, &table.key, "key")?.into_iter().map(|at| columns[at].clone()).collect())
        };
        match (&backlog, &conditions) {
            (Some(backlog), _) => {
                reached.copy.iter_mut().for_each(Copy::make_partial);
                backlog.scan(&mut scan, &key()?)?;
            }
            (_, Some(conditions)) => conditions.iter().try_for_each(|condition| scan.matching(condition))?,
            _ => scan.all(after, &|key| {
                let reached = Reached { after: Some(key.to_vec()), ..reached.clone() };
                stored(&Progress { reached, definition: definition.clone() })
            })?,
        }
        if lists_keys {
            Scan { columns: &key()?, change: Some(Change::Present), ..scan }.all(None, &|_| Position::Null)?;
        }
        if client.is_in_transaction() {
            client.batch("COMMIT")?;
        }
        let position =
            if definition.is_some() { Some(stored(&Progress { reached, definition })) } else { reached.at_end() };
        Ok(Extracted { position, complete: partial.map_or(is_whole || lists_keys, |partial| partial.finish(output)) })
    }
}

fn within(range: &Range, columns: &[Column]) -> Result<String> {
    range.condition(|field, sign, value| {
        let column = &columns[places(columns, &[field.to_owned()], "column")?[0]];
        Ok(format!("{} {sign} {}", quote_name(&column.name), quote_text(value)))
    })
}

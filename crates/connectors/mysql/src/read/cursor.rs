//! Which rows an incremental run reads: those of a [`Window`] that are not in its [ledger](alluvion_source_kit::Ledger).

use alluvion_core::{Error, Lookback, Output, Result, Table};
use alluvion_source_kit::{
    Activity, COMMIT_WAIT_SECONDS, CursorKind, CursorValues, LedgerBookmark, NewRows, Part, RowDigests, RowKey, Side,
    Visit, Window, WindowRows, appends_by_key, cursor_restarted, digest, look_backs, places,
};
use mysql::Value;
use serde::{Deserialize, Serialize};

use super::{Filter, Scan};
use crate::catalog::definition::Definition;
use crate::client::{Session, quote_name};
use crate::types::{Column, Kind};

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bookmark {
    #[serde(flatten)]
    rows: LedgerBookmark,
    /// None in state format 1.
    #[serde(default)]
    definition: Option<Definition>,
}

pub struct Cursor<'a, 't> {
    pub session: &'a mut Session,
    pub table: &'t Table,
    pub from: &'a str,
    pub columns: &'a [Column],
    /// The indexes of the cursor's columns in `columns`.
    pub places: Vec<usize>,
}

pub struct Plan<'a> {
    /// Its ledger is added once the rows have been read.
    pub bookmark: Bookmark,
    /// None if all rows are read.
    earlier: Option<Earlier>,
    now: Bounds,
    hashes: Hashes,
    new_rows: NewRows<'a>,
}

struct Earlier {
    bounds: Bounds,
    /// The current checksum of the rows behind the earlier bookmark.
    checksum: String,
    /// Partitions added since the earlier read. Their rows may be older than the bookmark.
    partitions: Vec<String>,
}

/// The conditions for the rows in a window, and for those beyond its greatest values.
#[derive(PartialEq)]
struct Bounds {
    inside: String,
    ahead: String,
}

/// Which of a row's values go into its digests, by column index.
struct Hashes {
    width: usize,
    /// The current indexes of the earlier read's columns. None if the columns have not changed.
    earlier: Option<Vec<Option<usize>>>,
    key: Vec<usize>,
    is_key_unique: bool,
}

/// The server's time, and the transactions that have written something. The server lists those only to a user with PROCESS,
/// and often as they were a while ago, so they can only prolong the wait for late commits.
pub fn activity(session: &mut Session) -> Result<Activity> {
    let clock =
        session.value("SELECT UNIX_TIMESTAMP()")?.parse().map_err(|_| Error::system("MySQL did not tell its time"))?;
    let open = session.rows_if_allowed(
        "SELECT trx_id FROM information_schema.innodb_trx WHERE trx_rows_modified > 0 OR trx_lock_structs > 0",
    )?;
    let open = open.into_iter().flatten().flatten().flatten().collect();
    Ok(Activity { complete_at: clock, read_at: clock + 1, open })
}

impl<'t> Cursor<'_, 't> {
    /// `activity` covers the moment at which the snapshot was taken.
    pub fn plan(
        mut self,
        definition: Definition,
        earlier: Option<Bookmark>,
        activity: Activity,
        output: &mut dyn Output,
    ) -> Result<Plan<'t>> {
        let table = self.table;
        let resume_from = table.resume_from.as_deref().filter(|_| output.takes_over());
        let labels = self.own_columns().map(|column| label_of(column, &column.name, self.from));
        let labels = labels.collect::<Result<Vec<_>>>()?;
        let earlier = earlier.map(|earlier| self.usable(earlier, &definition, output)).transpose()?.flatten();
        let has_start = earlier.is_some() || resume_from.is_some();
        let first =
            || Bookmark { rows: LedgerBookmark::new(Window::first(labels.clone(), resume_from)), definition: None };
        let Bookmark { rows, definition: earlier_definition } = earlier.unwrap_or_else(first);
        let (mut window, ledger) = rows.into_parts(table);
        window.columns = labels;

        let next = window.next(activity, &mut self)?;
        let (then, now) = (self.bounds(&window, ledger.lookback(table))?, self.bounds(&next, table.lookback)?);
        let own_key = places(self.columns, &table.source.key, "key")?;
        let checked = if appends_by_key(table) { own_key.clone() } else { (0..self.columns.len()).collect() };
        let checksum = self.checksum(&checked, &now)?;
        let mut earlier = None;
        if has_start {
            let added = earlier_definition.iter().flat_map(|earlier| definition.partitions_since(earlier));
            earlier = Some(Earlier {
                checksum: if then == now { checksum.clone() } else { self.checksum(&checked, &then)? },
                bounds: then,
                // A new partition may have been split off another, whose rows append has already loaded.
                partitions: added.filter(|_| table.mode.matches_by_key()).cloned().collect(),
            });
        }
        let changed = earlier_definition.filter(|earlier| *earlier != definition);
        let earlier_places = changed.map(|earlier| definition.places_of(&earlier));
        let mut new_rows = NewRows::new(table, ledger, Some(checksum));
        new_rows.compares_contents = earlier_places != Some(None);
        let hashes = Hashes {
            width: self.columns.len(),
            earlier: earlier_places.flatten(),
            is_key_unique: !own_key.is_empty(),
            key: if own_key.is_empty() { self.places } else { own_key },
        };
        let bookmark = Bookmark { rows: LedgerBookmark::new(next), definition: Some(definition) };
        Ok(Plan { bookmark, earlier, now, hashes, new_rows })
    }

    /// Returns the earlier bookmark if the read can continue from it, or None if the whole table must be read.
    fn usable(
        &mut self,
        earlier: Bookmark,
        definition: &Definition,
        output: &mut dyn Output,
    ) -> Result<Option<Bookmark>> {
        let (labels, appends) = (&earlier.rows.window.columns, !self.table.replay_is_safe());
        // Append continues if the table or the column was only renamed.
        let is_same = |(label, &at): (&String, &usize)| {
            let column = &self.columns[at];
            if !appends {
                return label_of(column, &column.name, self.from).is_ok_and(|own| own == *label);
            }
            let earlier_name = earlier.definition.as_ref().and_then(|old| {
                let place = (0..old.columns.len()).find(|&place| definition.place_of(old, place) == Some(at))?;
                Some(&old.columns[place].name)
            });
            label_of(column, earlier_name.unwrap_or(&column.name), "").is_ok_and(|end| label.ends_with(&end))
        };
        if labels.len() != self.places.len() || !labels.iter().zip(&self.places).all(is_same) {
            return Window::give_up(self.table, output).map(|()| None);
        }
        let reason = match &earlier.definition {
            Some(old) if appends && definition.is_rebuilt_since(old) && self.has_restarted(&earlier.rows.window)? => {
                return Err(cursor_restarted());
            }
            _ if appends => None,
            Some(old) => definition.migration_since(old),
            None => Some("the bookmark does not say which columns the table had".to_owned()),
        };
        reason.iter().for_each(|reason| output.warn(format!("every row is read again, because {reason}")));
        Ok(reason.is_none().then_some(earlier))
    }

    /// Whether the cursor is a single numeric column whose maximum is now below the bookmark.
    fn has_restarted(&mut self, window: &Window) -> Result<bool> {
        let (&[at], [Some(high)]) = (self.places.as_slice(), window.high.as_slice()) else { return Ok(false) };
        let (name, high) = (quote_name(&self.columns[at].name), self.columns[at].kind().literal(high)?);
        let sql = format!("SELECT MAX({name}) < {high} FROM {}", self.from);
        Ok(kind_of(&self.columns[at])? == CursorKind::Number && self.session.value(&sql)? == "1")
    }

    fn bounds(&self, window: &Window, lookback: Option<Lookback>) -> Result<Bounds> {
        let names: Vec<String> = self.own_columns().map(|column| quote_name(&column.name)).collect();
        let kinds = self.own_columns().map(kind_of).collect::<Result<Vec<_>>>()?;
        let sizes = look_backs(lookback, kinds.iter().copied())?;
        let literal = |at: usize, text: &str| self.column(at).kind().literal(text);
        let inside = window.sql(&names, |at, floor| {
            let floor = literal(at, floor)?;
            Ok(match (sizes[at], kinds[at]) {
                (None, _) => floor,
                (Some(size), CursorKind::Time) => format!("CAST({floor} AS DATETIME(6)) - INTERVAL {size} MICROSECOND"),
                (Some(size), _) => format!("{floor} - {size}.0"),
            })
        })?;
        Ok(Bounds { inside, ahead: window.sql_ahead(&names, literal)? })
    }

    /// A checksum of these columns in the rows behind a window's greatest values. Adding 0e0 to a FLOAT brings out
    /// digits that its text lacks.
    fn checksum(&mut self, places: &[usize], bounds: &Bounds) -> Result<String> {
        let columns = places.iter().map(|&at| &self.columns[at]).filter(|column| !self.table.never_needs(&column.name));
        let of_value = |column: &Column| {
            let exact = if column.kind() == Kind::Float { " + 0e0" } else { "" };
            format!(", IFNULL(CRC32(CAST({}{exact} AS BINARY)), '')", quote_name(&column.name))
        };
        self.session.value(&format!(
            "SELECT CONCAT_WS(' ', COUNT(*), SUM(CRC32(CONCAT_WS(',', ''{})))) FROM {} WHERE {}",
            columns.map(of_value).collect::<String>(),
            self.from,
            Part::Behind.sql(&bounds.inside, &bounds.ahead, &bounds.inside)
        ))
    }

    fn own_columns(&self) -> impl Iterator<Item = &Column> {
        self.places.iter().map(|&at| &self.columns[at])
    }

    /// The cursor's column with this index.
    fn column(&self, at: usize) -> &Column {
        &self.columns[self.places[at]]
    }

    /// The greatest value of cursor column `at`, but at least `from`. Times after `until` are ignored.
    fn last(&mut self, at: usize, from: Option<&str>, until: &str) -> Result<Option<String>> {
        let (name, kind) = (quote_name(&self.column(at).name), self.column(at).kind());
        let is_valid = match kind {
            Kind::Timestamp => format!("{name} BETWEEN '1970-01-01 00:00:01' AND {until}"),
            Kind::Date | Kind::DateTime => format!("{name} BETWEEN '0001-01-01' AND {until}"),
            _ => format!("{name} IS NOT NULL"),
        };
        let is_new = from.map(|from| kind.literal(from)).transpose()?.map(|from| format!("AND {name} >= {from}"));
        let text = if matches!(kind, Kind::Binary(_)) { format!("HEX(MAX({name}))") } else { format!("MAX({name})") };
        let sql = format!("SELECT {text} FROM {} WHERE {is_valid} {}", self.from, is_new.unwrap_or_default());
        Ok(self.session.optional(&sql)?.or(from.map(str::to_owned)))
    }
}

fn label_of(column: &Column, name: &str, from: &str) -> Result<String> {
    Ok(kind_of(column)?.label(&format!("{from}.{}", quote_name(name))))
}

fn kind_of(column: &Column) -> Result<CursorKind> {
    let Column { name, declared, .. } = column;
    let unfit = || Error::config(format!("column {name} is {declared}, which cannot be a cursor")).at_key("cursor");
    column.kind().as_cursor().ok_or_else(unfit)
}

impl CursorValues for Cursor<'_, '_> {
    /// A value in the future would hide all that come after it, so it is skipped. A DATETIME may be in UTC or in
    /// the server's zone, and has to have passed in both.
    fn greatest(&mut self, at: usize, from: Option<&str>) -> Result<Option<String>> {
        let in_both = "LEAST(NOW(6), CONVERT_TZ(NOW(6), '+00:00', @@global.time_zone))";
        self.last(at, from, if self.column(at).kind() == Kind::Timestamp { "NOW(6)" } else { in_both })
    }

    fn final_below(&mut self, at: usize, from: Option<&str>, high: &str) -> Result<Option<String>> {
        if kind_of(self.column(at))? != CursorKind::Time {
            return Ok(from.map(str::to_owned));
        }
        let high = self.column(at).kind().literal(high)?;
        self.last(at, from, &format!("CAST({high} AS DATETIME(6)) - INTERVAL {COMMIT_WAIT_SECONDS} SECOND"))
    }
}

impl Hashes {
    fn of(&self, row: &mysql::Row) -> RowDigests {
        let value = |at: Option<usize>| at.and_then(|at| row.as_ref(at)).unwrap_or(&Value::NULL);
        let text = |places: &mut dyn Iterator<Item = Option<usize>>| {
            places.fold(String::new(), |text, at| text + &value(at).as_sql(true) + ",")
        };
        let content = digest(text(&mut (0..self.width).map(Some)).as_bytes());
        let earlier =
            self.earlier.as_ref().map_or(content, |places| digest(text(&mut places.iter().copied()).as_bytes()));
        let with_key = |key: RowKey<'_>| RowDigests::new(content, earlier, key);
        match (self.key.as_slice(), value(self.key.first().copied())) {
            ([_], Value::Int(key)) if self.is_key_unique => with_key(RowKey::Serial((*key).into())),
            ([_], Value::UInt(key)) if self.is_key_unique => with_key(RowKey::Serial((*key).into())),
            _ => with_key(RowKey::Other(text(&mut self.key.iter().copied().map(Some)).as_bytes())),
        }
    }

    /// Runs a scan whose rows `visit` chooses.
    fn scan(
        &self,
        scan: &Scan<'_>,
        now: &Bounds,
        visit: Visit<'_>,
        session: &mut Session,
        output: &mut dyn Output,
    ) -> Result<()> {
        let mut keeps = |row: &mysql::Row| {
            let side = if let Some(Value::Int(side)) = row.as_ref(self.width) { Side::from_sql(*side) } else { None };
            visit(side, &|| self.of(row))
        };
        scan.run(session, Some(Filter { extra: Side::sql(&now.inside, &now.ahead), keeps: &mut keeps }), output)
    }
}

impl Plan<'_> {
    pub fn is_whole(&self) -> bool {
        self.earlier.is_none()
    }

    /// Loads the scan's new rows, and returns the next bookmark.
    pub fn read(
        mut self,
        scan: &Scan<'_>,
        is_partial: bool,
        session: &mut Session,
        output: &mut dyn Output,
    ) -> Result<Bookmark> {
        let Self { now, hashes, new_rows, earlier, .. } = &mut self;
        if let Some(earlier) = earlier.as_ref() {
            let has_moved = earlier.bounds.inside != now.inside;
            new_rows.load_new(&mut Rows { scan, session, output, earlier, now, hashes }, has_moved, false)?;
            let names: Vec<String> = earlier.partitions.iter().map(|name| quote_name(name)).collect();
            if !names.is_empty() {
                let from = format!("{} PARTITION ({})", scan.from, names.join(", "));
                let conditions = vec![format!("{} IS NOT TRUE", earlier.bounds.inside)];
                Scan { from: &from, conditions, ..scan.clone() }.run(session, None, output)?;
            }
        } else {
            let mut note = |side, digests: &dyn Fn() -> RowDigests| {
                new_rows.note(side, digests);
                !is_partial
            };
            // The rows that a partial load leaves out are noted too, or the next run would take them for late commits.
            let window = Scan { conditions: vec![now.inside.clone()], ..scan.clone() };
            hashes.scan(if is_partial { &window } else { scan }, now, &mut note, session, output)?;
            if is_partial {
                scan.run(session, None, output)?;
            }
        }
        self.bookmark.rows.ledger = Some(self.new_rows.finish(output));
        Ok(self.bookmark)
    }
}

struct Rows<'r> {
    scan: &'r Scan<'r>,
    session: &'r mut Session,
    output: &'r mut dyn Output,
    earlier: &'r Earlier,
    now: &'r Bounds,
    hashes: &'r Hashes,
}

impl WindowRows for Rows<'_> {
    fn scan(&mut self, part: Part, visit: Visit<'_>) -> Result<()> {
        let Bounds { inside, ahead } = &self.earlier.bounds;
        let scan = Scan { conditions: vec![part.sql(inside, ahead, &self.now.inside)], ..self.scan.clone() };
        self.hashes.scan(&scan, self.now, visit, self.session, self.output)
    }

    fn checksum(&mut self) -> Result<Option<String>> {
        Ok(Some(self.earlier.checksum.clone()))
    }
}

//! Random statements that are all valid. It keeps track of tables and columns, and leaves the rows to the server.

use fastrand::Rng;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum System {
    Postgres,
    Postgres18,
    MySql,
}

/// Few enough that changes often meet each other.
const KEYS: u32 = 24;
const WORDS: [&str; 5] = ["'a'", "'b'", "'Ünï'", "''", "null"];
const NUMBER_TYPES: [&str; 3] = ["smallint", "int", "bigint"];

#[derive(Clone)]
struct Column {
    name: String,
    /// None for a number.
    width: Option<usize>,
}

#[derive(Clone)]
struct Table {
    name: String,
    has_key: bool,
    /// The table that its column `up` refers to.
    parent: Option<&'static str>,
    /// Those that may be altered. Every table also has `id` and `n`, and some `up` or the generated `twice`.
    columns: Vec<Column>,
    fixed: Vec<&'static str>,
    /// The names that its columns have had.
    former_names: Vec<String>,
}

pub struct History {
    system: System,
    rng: Rng,
    tables: Vec<Table>,
    names_made: usize,
}

/// The first of the tables stay; later ones come and go.
const PARENT: usize = 0;
const LEAF: usize = 2;
const LASTING: usize = 6;

impl History {
    pub fn new(system: System, seed: u64) -> Self {
        Self { system, rng: Rng::with_seed(seed), tables: Vec::new(), names_made: 0 }
    }

    pub fn start(&mut self) -> Vec<String> {
        let kind = if self.system != System::Postgres && self.rng.bool() { "virtual" } else { "stored" };
        let twice = format!(", twice int generated always as (n * 2) {kind}");
        let refers = |parent, action| {
            format!(", up int, foreign key (up) references {parent} (id) on delete {action} on update cascade")
        };
        let action = if self.rng.bool() { "cascade" } else { "set null" };
        let mut statements = vec![
            self.create("parent", true, None, ""),
            self.create("child", true, Some("parent"), &format!("{twice}{}", refers("parent", "cascade"))),
            self.create("leaf", true, Some("child"), &refers("child", action)),
            self.create("loose", false, None, ""),
            self.create("hanging", false, Some("parent"), &format!("{twice}{}", refers("parent", "cascade"))),
            self.create("bare", false, None, ""),
        ];
        if self.system != System::MySql {
            statements.extend(["loose", "hanging"].map(|name| format!("alter table {name} replica identity full")));
        }
        statements.extend((0..LASTING * 10).map(|count| self.insert(count / 10)));
        statements
    }

    /// One statement, or several.
    pub fn step(&mut self) -> String {
        match self.rng.usize(..20) {
            0..14 => self.write(),
            14..16 => format!("begin; {}; {}; {}; commit", self.write(), self.write(), self.write()),
            16 => format!("begin; {}; rollback", self.write()),
            _ => format!("{}{}", self.comment(), self.migrate()),
        }
    }

    /// A query for one line of text for each row of each table. `condition` is for the destination.
    pub fn all_rows(&self, condition: Option<&str>, only: Option<&[&str]>) -> String {
        let select = |table: &Table| {
            let names = table.fixed.iter().copied().chain(table.columns.iter().map(|column| column.name.as_str()));
            let cells: Vec<String> = names
                .map(|name| format!("'{name}', concat_ws('', {name}, case when {name} is null then '-' end)"))
                .collect();
            let (name, condition) = (&table.name, condition.unwrap_or("true"));
            format!("select concat_ws(' ', '{name}', {}) as line from {name} where {condition}", cells.join(", "))
        };
        self.tables
            .iter()
            .filter(|table| only.is_none_or(|only| only.contains(&table.name.as_str())))
            .map(select)
            .collect::<Vec<_>>()
            .join(" union all ")
    }

    fn create(&mut self, name: &str, has_key: bool, parent: Option<&'static str>, more: &str) -> String {
        let fixed = ["id", "n"]
            .into_iter()
            .chain(["twice", "up"].into_iter().filter(|name| more.contains(&format!(", {name} "))));
        let columns = vec![Column { name: "a".into(), width: None }, Column { name: "s".into(), width: Some(10) }];
        let (fixed, former_names) = (fixed.collect(), Vec::new());
        self.tables.push(Table { name: name.to_owned(), has_key, parent, columns, fixed, former_names });
        let key = if has_key { " primary key" } else { "" };
        format!("create table {name} (id int{key}, n int, a smallint, s varchar(10){more})")
    }

    fn fresh_name(&mut self, start: &str) -> String {
        self.names_made += 1;
        format!("{start}{}", self.names_made)
    }

    fn comment(&mut self) -> &'static str {
        const COMMON: [&str; 5] = ["", "--\n-- a dump's header\n--\n", "--\ttab\n", "/* it's */ ", "\n  "];
        let own: &[&str] = if self.system == System::MySql { &["/*/ x */ ", "# x\n"] } else { &["/* a /* b */ */ "] };
        self.rng.choice([&COMMON, own].concat()).unwrap()
    }

    /// A table without a key gets few values, and so has equal rows.
    fn value(&mut self, table: &Table, width: Option<usize>) -> String {
        match (width, table.has_key) {
            (Some(_), true) => self.rng.choice(WORDS).unwrap().to_owned(),
            (None, true) => self.rng.u32(..100).to_string(),
            (_, false) if self.rng.usize(..4) == 0 => "null".to_owned(),
            (_, false) => "'1'".to_owned(),
        }
    }

    fn key(&mut self, table: &Table) -> u32 {
        self.rng.u32(..if table.has_key { KEYS } else { 4 })
    }

    fn existing_key(&mut self, table: &str) -> String {
        format!("(select min(id) from {table} where id >= {})", self.rng.u32(..KEYS))
    }

    fn insert(&mut self, at: usize) -> String {
        let table = self.tables[at].clone();
        let mut cells = vec![("id", self.key(&table).to_string()), ("n", self.value(&table, None))];
        cells.extend(table.parent.map(|parent| ("up", self.existing_key(parent))));
        cells.extend(table.columns.iter().map(|column| (column.name.as_str(), self.value(&table, column.width))));
        let (names, values): (Vec<&str>, Vec<String>) = cells.into_iter().unzip();
        let rows = format!("into {} ({}) values ({})", table.name, names.join(", "), values.join(", "));
        match self.system {
            System::MySql if self.rng.usize(..8) == 0 => format!("replace {rows}"),
            System::MySql => format!("insert ignore {rows}"),
            _ => format!("insert {rows} on conflict do nothing"),
        }
    }

    fn write(&mut self) -> String {
        let at = self.rng.usize(..self.tables.len() + 2).saturating_sub(2);
        let table = self.tables[at].clone();
        let (name, key) = (&table.name, self.key(&table));
        let rows = match self.system {
            _ if table.has_key => format!("id between {key} and {}", key + self.rng.u32(..3)),
            _ if self.rng.usize(..3) == 0 => format!("id = {key}"),
            System::MySql => format!("id = {key} limit 1"),
            _ => format!("ctid = (select min(ctid) from {name} where id = {key})"),
        };
        match (self.rng.usize(..10), table.parent) {
            (0..3, _) => (0..4).map(|_| self.insert(at)).collect::<Vec<_>>().join("; "),
            (3..5, _) => format!("delete from {name} where {rows}"),
            (5, _) => {
                let new = self.key(&table);
                match self.system {
                    System::MySql => format!("update ignore {name} set id = {new} where id = {key}"),
                    _ => format!(
                        "update {name} set id = {new} where id = {key} and {new} not in (select id from {name})"
                    ),
                }
            }
            (6, Some(parent)) => format!("update {name} set up = {} where {rows}", self.existing_key(parent)),
            _ => {
                let changed = self.rng.choice(&table.columns).filter(|_| self.rng.bool());
                let (column, width) = changed.map_or(("n", None), |column| (&column.name, column.width));
                format!("update {name} set {column} = {} where {rows}", self.value(&table, width))
            }
        }
    }

    fn migrate(&mut self) -> String {
        let (at, is_mysql) = (self.rng.usize(..self.tables.len()), self.system == System::MySql);
        let table = self.tables[at].clone();
        let name = &table.name;
        match self.rng.usize(..14) {
            0 if at >= LEAF => format!("truncate {name}"),
            0 if at == PARENT && !is_mysql => format!("truncate {name} cascade"),
            1 if at >= LASTING => format!("drop table {}", self.tables.remove(at).name),
            2 => {
                let new = self.fresh_name("new");
                format!("{}; {}", self.create(&new, true, None, ""), self.insert(self.tables.len() - 1))
            }
            3 if table.parent.is_none() => {
                let backup = self.fresh_name("backup");
                self.tables.push(Table { name: backup.clone(), has_key: false, ..table.clone() });
                format!("create table {backup} as select * from {name}")
            }
            4 if at > LEAF && table.parent.is_none() => {
                let (like, swap) = match is_mysql {
                    true => (format!("like {name}"), format!("rename table {name} to gone, shadow to {name}")),
                    false => (
                        format!("(like {name} including all)"),
                        format!("alter table {name} rename to gone; alter table shadow rename to {name}"),
                    ),
                };
                let fill = format!("insert into shadow select * from {name} where id <> 1");
                format!("create table shadow {like}; {fill}; {}{swap}; drop table gone", self.comment())
            }
            5 => format!("create index {} on {name} (n)", self.fresh_name("by_n")),
            _ => self.alter_column(at),
        }
    }

    /// Sometimes it is one that the table has had before.
    fn column_name(&mut self, at: usize) -> String {
        let reuses = !self.tables[at].former_names.is_empty() && self.rng.usize(..3) == 0;
        if reuses { self.tables[at].former_names.remove(0) } else { self.fresh_name("c") }
    }

    fn alter_column(&mut self, at: usize) -> String {
        let (alter, is_mysql) = (format!("alter table {}", self.tables[at].name), self.system == System::MySql);
        let count = self.tables[at].columns.len();
        let place = self.rng.usize(..count);
        let Column { name, width } = self.tables[at].columns[place].clone();
        match self.rng.usize(..7) {
            0 if count > 1 => {
                self.tables[at].columns.remove(place);
                self.tables[at].former_names.push(name.clone());
                format!("{alter} drop column {name}")
            }
            1 | 2 => {
                let new = self.column_name(at);
                self.tables[at].columns[place].name.clone_from(&new);
                self.tables[at].former_names.push(name.clone());
                format!("{alter} rename column {name} to {new}")
            }
            3 if count > 1 => {
                let other = std::mem::replace(&mut self.tables[at].columns[(place + 1) % count].name, name.clone());
                self.tables[at].columns[place].name.clone_from(&other);
                let renames = [(name.as_str(), "spare"), (&other, &name), ("spare", &other)];
                renames.map(|(old, new)| format!("{alter} rename column {old} to {new}")).join("; ")
            }
            4 => {
                let width = width.map(|width| width + 5).or((self.rng.usize(..3) == 0).then_some(10));
                self.tables[at].columns[place].width = width;
                let ty = self.type_of(width);
                if is_mysql { format!("{alter} modify {name} {ty}") } else { format!("{alter} alter {name} type {ty}") }
            }
            _ => {
                let column = Column { name: self.column_name(at), width: self.rng.bool().then_some(10) };
                let default = if self.rng.bool() { " default '6'" } else { "" };
                let position = if is_mysql { self.rng.choice(["", "", " first", " after n"]).unwrap() } else { "" };
                let added = format!("{alter} add {} {}{default}{position}", column.name, self.type_of(column.width));
                self.tables[at].columns.push(column);
                added
            }
        }
    }

    fn type_of(&mut self, width: Option<usize>) -> String {
        width.map_or_else(|| self.rng.choice(NUMBER_TYPES).unwrap().to_owned(), |width| format!("varchar({width})"))
    }
}

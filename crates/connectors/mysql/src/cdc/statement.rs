//! What a statement in the log does to a table. When in doubt it counts as altering the table, which costs a new copy
//! but loses no data.

use alluvion_source_kit::digest;

use super::alter::{self, Clause};
use super::events::StatementEvent;
use super::tokens::{Syntax, Token, has_any, items, tokens, without};
use crate::catalog::{Name, is_same_name};
use crate::client::Session;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Nothing,
    /// Only renames columns.
    Renames,
    Truncates,
    Alters,
    /// May change rows without logging them.
    Writes,
}

pub struct Statement {
    tokens: Vec<Token>,
    /// The session's default database.
    database: String,
    ignores_case: bool,
    /// A table name in the statement may refer to a temporary table.
    is_of_session: bool,
    pub digest: u64,
    /// The statement as parsed under NO_BACKSLASH_ESCAPES, if that differs.
    other_reading: Option<Box<Self>>,
}

impl Statement {
    pub fn new(event: &StatementEvent, session: &Session) -> Self {
        Self::read(event, session.is_mariadb, session.ignores_case)
    }

    fn read(event: &StatementEvent, is_mariadb: bool, ignores_case: bool) -> Self {
        let digest = digest(event.sql.as_bytes());
        let read = |has_escapes| {
            let mut tokens: Vec<Token> = tokens(&event.sql, Syntax { is_mariadb, has_escapes }).collect();
            // MariaDB's SET STATEMENT ... FOR stands before the statement itself.
            if matches!(tokens.as_slice(), [set, what, ..] if set.is_any(&["SET"]) && what.is_any(&["STATEMENT"])) {
                tokens.drain(..tokens.iter().position(|token| token.is_any(&["FOR"])).map_or(0, |at| at + 1));
            }
            let (database, is_of_session) = (event.database.clone(), event.is_of_session);
            Self { tokens, database, ignores_case, is_of_session, digest, other_reading: None }
        };
        let usual = read(true);
        let other =
            event.sql.contains('\\').then(|| read(false)).filter(|other| other.tokens.len() != usual.tokens.len());
        Self { other_reading: other.map(Box::new), ..usual }
    }

    /// The first keyword. Messages show only this, since the rest may contain data.
    pub fn verb(&self) -> String {
        self.tokens.first().map(Token::keyword).unwrap_or_default()
    }

    fn readings(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.other_reading.as_deref())
    }

    /// Its keywords and names.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.readings().flat_map(|reading| &reading.tokens).filter_map(Token::word)
    }

    /// The session's database, and each word that may name another.
    pub fn databases(&self) -> impl Iterator<Item = &str> {
        let pairs = self.readings().flat_map(|reading| reading.tokens.windows(2));
        let named = pairs.filter(|pair| pair[1] == Token::Sign('.')).filter_map(|pair| pair[0].word());
        named
            .filter(|word| !word.bytes().all(|byte| byte.is_ascii_digit()))
            .chain([self.database.as_str()])
            .filter(|name| !name.is_empty())
    }

    pub fn has_any(&self, keywords: &[&str]) -> bool {
        self.readings().any(|reading| has_any(&reading.tokens, keywords))
    }

    /// Compares names. A name garbled by another character set matches any non-ASCII name.
    pub fn is_same(&self, a: &str, b: &str) -> bool {
        is_same_name(a, b, self.ignores_case) || (a.contains(char::REPLACEMENT_CHARACTER) && !b.is_ascii())
    }

    /// Whether the name that starts at this token is the table's.
    fn names_at(&self, at: usize, table: &Name) -> bool {
        let (schema, name) = match self.tokens.get(at..).unwrap_or_default() {
            _ if at > 0 && self.tokens.get(at - 1) == Some(&Token::Sign('.')) => return false,
            [Token::Word(schema, _), Token::Sign('.'), Token::Word(name, _), ..] => (schema, name),
            [Token::Word(name, _), ..] => (&self.database, name),
            _ => return false,
        };
        self.is_same(schema, &table.schema) && self.is_same(name, &table.table)
    }

    pub fn names(&self, table: &Name) -> bool {
        self.readings().any(|reading| (0..reading.tokens.len()).any(|at| reading.names_at(at, table)))
    }

    /// Whether it has both parts of the table's name, wherever they stand.
    fn mentions(&self, table: &Name) -> bool {
        self.words().any(|word| self.is_same(word, &table.table))
            && self.databases().any(|database| self.is_same(database, &table.schema))
    }

    /// Whether it changes rows, of tables that it names or through a trigger, a view or a function.
    pub fn is_write(&self) -> bool {
        const VERBS: [&str; 9] = ["INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "SELECT", "CALL", "DO", "WITH"];
        // MariaDB's ANALYZE runs the statement after it.
        without(&self.tokens, &["ANALYZE"]).first().is_some_and(|verb| verb.is_any(&VERBS))
    }

    /// Where the name after the verb starts, and whether the word TABLE stands before it.
    fn subject(&self) -> (usize, bool) {
        const FILLERS: [&str; 9] = ["OR", "REPLACE", "ONLINE", "IGNORE", "IF", "NOT", "EXISTS", "TABLE", "TABLES"];
        let subject = 1 + self.tokens.iter().skip(1).take_while(|token| token.is_any(&FILLERS)).count();
        (subject, self.tokens.iter().take(subject).any(|token| token.is_any(&["TABLE", "TABLES"])))
    }

    /// The clauses, if this is an ALTER TABLE of the table.
    pub fn clauses(&self, table: &Name) -> Option<Vec<&[Token]>> {
        let (subject, is_of_table) = self.subject();
        let start = subject + if self.tokens.get(subject + 1) == Some(&Token::Sign('.')) { 3 } else { 1 };
        let clauses = match self.tokens.get(start..).unwrap_or_default() {
            [wait, _seconds, clauses @ ..] if wait.is_any(&["WAIT"]) => clauses,
            clauses => without(clauses, &["NOWAIT"]),
        };
        (self.verb() == "ALTER" && is_of_table && self.names_at(subject, table)).then(|| items(clauses).collect())
    }

    /// Whether the statement may do more than its clauses say. With IGNORE, a new unique index deletes rows.
    pub fn may_do_more(&self) -> bool {
        self.other_reading.is_some() || self.has_any(&["IGNORE"])
    }

    /// Whether the statement may change which columns are at these indexes, or replace the table.
    pub fn may_move_columns(&self, table: &Name, places: &[usize]) -> bool {
        self.readings().any(|reading| match reading.clauses(table) {
            Some(clauses) => clauses.iter().any(|clause| alter::may_move(clause, places)),
            None => reading.effect_as_read(table) == Effect::Alters,
        })
    }

    /// For a statement that alters the table: whether it may bring in other rows, or replace the table.
    pub fn may_bring_rows(&self, table: &Name) -> bool {
        let is_of_other_table = self.verb() == "ALTER" && self.clauses(table).is_none();
        is_of_other_table || self.verb() == "RENAME" || self.has_any(&["EXCHANGE", "IMPORT"])
    }

    /// Whether it gives the table a foreign key that changes its rows.
    pub fn adds_cascade(&self, table: &Name) -> bool {
        let cascades = |clause: &&[Token]| has_any(clause, &["REFERENCES"]) && has_any(clause, &["CASCADE", "SET"]);
        self.readings().any(|reading| reading.clauses(table).is_some_and(|clauses| clauses.iter().any(cascades)))
    }

    pub fn effect_on(&self, table: &Name) -> Effect {
        let is_garbled = || self.words().any(|word| word.contains(char::REPLACEMENT_CHARACTER));
        match self.readings().map(|reading| reading.effect_as_read(table)).max() {
            Some(Effect::Truncates) if self.is_of_session || is_garbled() => Effect::Alters,
            effect => effect.unwrap_or(Effect::Nothing),
        }
    }

    fn effect_as_read(&self, table: &Name) -> Effect {
        const HARMLESS: [&str; 10] =
            ["GRANT", "REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE", "SAVEPOINT", "RELEASE", "SET", "INSTALL", "UNINSTALL"];
        /// The first word after CREATE, ALTER or DROP in a statement about something that has no rows of a table.
        const OTHER_THINGS: [&str; 19] = [
            "INDEX",
            "UNIQUE",
            "FULLTEXT",
            "SPATIAL",
            "VECTOR",
            "TEMPORARY",
            "VIEW",
            "ALGORITHM",
            "DEFINER",
            "SQL",
            "TRIGGER",
            "PROCEDURE",
            "FUNCTION",
            "EVENT",
            "USER",
            "ROLE",
            "SEQUENCE",
            "DATABASE",
            "SCHEMA",
        ];
        let (tokens, (subject, is_of_table)) = (&self.tokens, self.subject());
        let is_about = |things: &[&str]| tokens.get(subject).is_some_and(|token| token.is_any(things));
        let has_subject = tokens.get(subject).is_some_and(|token| token.word().is_some());
        let alters_if = |is_so: bool| if is_so { Effect::Alters } else { Effect::Nothing };
        if let Some(clauses) = self.clauses(table) {
            let effect = |clause: &&[Token]| match Clause::read(clause) {
                _ if has_any(tokens, &["IGNORE"]) => Effect::Alters,
                Clause::Harmless => Effect::Nothing,
                Clause::Rename { definition: None, .. } => Effect::Renames,
                _ => Effect::Alters,
            };
            return clauses.iter().map(effect).max().unwrap_or(Effect::Nothing);
        }
        match self.verb().as_str() {
            _ if self.is_write() && self.mentions(table) => Effect::Writes,
            "TRUNCATE" if self.names_at(subject, table) => Effect::Truncates,
            "TRUNCATE" if has_subject => Effect::Nothing,
            "CREATE" if is_of_table && has_subject => {
                alters_if(self.names_at(subject, table) && !has_any(&tokens[1..subject], &["EXISTS"]))
            }
            // Another table may take its name, or swap rows with it.
            "ALTER" if is_of_table && has_subject => alters_if(
                (subject..tokens.len())
                    .any(|at| tokens[at - 1].is_any(&["RENAME", "TO", "AS", "TABLE"]) && self.names_at(at, table)),
            ),
            "DROP" | "RENAME" | "REPAIR" if is_of_table && has_subject => alters_if(self.names(table)),
            verb @ ("DROP" | "CREATE") if is_about(&["DATABASE", "SCHEMA"]) => {
                alters_if((subject > 1 || verb == "DROP") && self.words().any(|word| self.is_same(word, &table.schema)))
            }
            "CREATE" | "ALTER" | "DROP" | "RENAME" if is_about(&OTHER_THINGS) => Effect::Nothing,
            verb if HARMLESS.contains(&verb) => Effect::Nothing,
            _ => alters_if(self.mentions(table)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_is_judged_by_what_it_does_to_the_table() {
        let effect_of = |sql: &str, database: &str| {
            let event = StatementEvent { sql: sql.to_owned(), database: database.to_owned(), ..Default::default() };
            let table = Name { schema: "shop".to_owned(), table: "t".to_owned() };
            Statement::read(&event, false, false).effect_on(&table)
        };
        let cases = [
            ("truncate t", Effect::Truncates),
            ("/* app */ TRUNCATE TABLE `shop` . `t`", Effect::Truncates),
            ("truncate other.t", Effect::Nothing),
            ("truncate T", Effect::Nothing),
            (
                "alter table t add index i (a, b), drop foreign key f, comment 'add column', algorithm=inplace",
                Effect::Nothing,
            ),
            ("/*!40000 ALTER TABLE `t` DISABLE KEYS */", Effect::Nothing),
            ("alter table shop.t add index (a), add `key` int", Effect::Alters),
            ("set statement max_statement_time=1 for alter table t modify a bigint", Effect::Alters),
            (r"alter table t comment 'C:\', drop b", Effect::Alters),
            ("alter ignore table t add unique (a)", Effect::Alters),
            ("alter table t truncate partition p", Effect::Alters),
            ("alter table u add foreign key (a) references t (id), add t int", Effect::Nothing),
            ("alter table u exchange partition p with table t", Effect::Alters),
            ("alter table u rename to t", Effect::Alters),
            ("rename table t to old, new to t", Effect::Alters),
            ("DROP TABLE IF EXISTS `u`,`t` /* generated by server */", Effect::Alters),
            ("drop temporary table if exists t", Effect::Nothing),
            ("create table copy like t", Effect::Nothing),
            ("create table if not exists t (a int)", Effect::Nothing),
            ("create or replace table t (a int)", Effect::Alters),
            ("create database if not exists shop", Effect::Nothing),
            ("drop database shop", Effect::Alters),
            ("create trigger x after insert on u for each row delete from t", Effect::Nothing),
            ("update t set a = 1", Effect::Writes),
            ("update u set a = 1", Effect::Nothing),
            ("--\n-- Dump\n--\ttab\n--\r\ntruncate t", Effect::Truncates),
            ("/*/ select */ truncate t", Effect::Truncates),
            ("/*M! select */ truncate /*!50100table*/ t", Effect::Truncates),
            ("alter table t alter a set default (1--1), drop b", Effect::Alters),
            ("alter table t rename column a to b, add index (b)", Effect::Renames),
            ("alter table t wait 5 rename column if exists a to b", Effect::Renames),
            ("alter table t rename to u", Effect::Alters),
            ("truncate .t", Effect::Alters),
            ("rebuild shop.t", Effect::Alters),
            ("rebuild u", Effect::Nothing),
            ("grant select on t to x", Effect::Nothing),
        ];
        for (sql, effect) in cases {
            assert_eq!(effect_of(sql, "shop"), effect, "{sql}");
        }
        assert_eq!(effect_of("insert into t values ('shop')", "ops"), Effect::Nothing);
    }
}

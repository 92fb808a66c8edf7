//! The foreign keys that change rows, and where their cascades start.

use std::collections::{BTreeSet, HashMap};

use alluvion_core::Result;

use super::{Cause, Reach, Watch};
use crate::catalog::{self, Name};
use crate::cdc::tokens::{Syntax, Token, enclosed, items, tokens};
use crate::client::{Session, has_code};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Action {
    Cascade,
    SetNull,
}

#[derive(Debug, Clone)]
struct ForeignKey {
    places: Vec<usize>,
    parent: Name,
    referenced: Vec<String>,
    on_delete: Option<Action>,
    on_update: Option<Action>,
}

#[derive(Debug, Clone, Default)]
struct Definition {
    /// Column names in lower case. Empty if the table does not exist.
    columns: Vec<String>,
    keys: Vec<ForeignKey>,
}

/// The definitions that have been read; none for one that the user may not see.
#[derive(Default)]
pub struct ForeignKeys(HashMap<Name, Option<Definition>>);

impl ForeignKeys {
    /// The inner error says which right is missing. Its text follows "because".
    pub fn watches(&mut self, session: &mut Session, table: &Name) -> Result<Result<Vec<Watch>, String>> {
        let table = table.folded(session.ignores_case);
        let (mut unread, mut seen) = (vec![table.clone()], BTreeSet::new());
        while let Some(name) = unread.pop() {
            if !self.0.contains_key(&name) {
                self.0.insert(name.clone(), Definition::read(session, &name)?);
            }
            let Some(definition) = &self.0[&name] else {
                let what = match name == table {
                    true => "the user may not see all its columns".to_owned(),
                    false => format!("changes of {name} cascade into it, and the user may not see that table"),
                };
                let account = catalog::account(session)?;
                return Ok(Err(format!("{what}; run: GRANT SELECT ON {} TO {account}", name.sql())));
            };
            let parents = definition.keys.iter().map(|key| key.parent.clone());
            unread.extend(parents.filter(|parent| seen.insert(parent.clone())));
        }
        Ok(Ok(self.trace(&table)))
    }

    fn definition(&self, table: &Name) -> Option<&Definition> {
        self.0.get(table)?.as_ref()
    }

    fn keys(&self, table: &Name) -> &[ForeignKey] {
        self.definition(table).map_or(&[], |definition| &definition.keys)
    }

    /// A watch on the key's parent, for these parts of the key.
    fn watch(&self, key: &ForeignKey, parts: &[usize], on: Cause, reach: Reach) -> Watch {
        let place = |part: &usize| {
            self.definition(&key.parent)?.columns.iter().position(|column| Some(column) == key.referenced.get(*part))
        };
        match parts.iter().map(place).collect() {
            Some(places) => Watch { table: key.parent.clone(), on, places, reach },
            None => Watch { table: key.parent.clone(), on, places: Vec::new(), reach: Reach::Unknown },
        }
    }

    /// Finds the table's watches by following its foreign keys up to all its ancestors.
    fn trace(&self, table: &Name) -> Vec<Watch> {
        let (mut watches, mut untraced) = (Vec::<Watch>::new(), Vec::new());
        for key in self.keys(table) {
            let parts: Vec<usize> = (0..key.places.len()).collect();
            for (on, action) in [(Cause::Delete, key.on_delete), (Cause::Update, key.on_update)] {
                let reach = Reach::Columns { places: key.places.clone(), sets_null: action == Some(Action::SetNull) };
                untraced.extend(action.map(|_| self.watch(key, &parts, on, reach)));
            }
        }
        while let Some(mut watch) = untraced.pop() {
            if watches.contains(&watch) {
                continue;
            }
            // Merge the watches that lead from one table through different relays, so that a cycle of keys terminates.
            if let Reach::Relays(relays) = &mut watch.reach {
                let is_alike = |other: &Watch| other.table == watch.table && matches!(other.reach, Reach::Relays(_));
                if let Some(at) = watches.iter().position(is_alike)
                    && let Reach::Relays(known) = &watches[at].reach
                {
                    if known.is_superset(relays) {
                        continue;
                    }
                    relays.extend(known.iter().cloned());
                    watches.remove(at);
                }
            }
            untraced.extend(self.keys(&watch.table).iter().flat_map(|key| self.causes(&watch, key)));
            watches.push(watch);
        }
        watches
    }

    /// The watches on the key's parent: those changes whose unlogged cascades cause the change that `watch` is for.
    fn causes(&self, watch: &Watch, key: &ForeignKey) -> Vec<Watch> {
        // The parts of the key that are referenced in turn. The watching table has their values too.
        let shared = key.places.iter().enumerate();
        let (parts, referenced): (Vec<usize>, Vec<usize>) =
            shared.filter_map(|(part, place)| Some((part, watch.places.iter().position(|own| own == place)?))).unzip();
        let (all, is_whole) = (Vec::from_iter(0..key.places.len()), parts.len() == key.places.len());
        let shared_reach = || match &watch.reach {
            Reach::Columns { places, sets_null } => {
                Reach::Columns { places: referenced.iter().map(|at| places[*at]).collect(), sets_null: *sets_null }
            }
            other => other.clone(),
        };
        let of_nulls = |on| self.watch(key, &all, on, if is_whole { shared_reach() } else { Reach::Unknown });
        let mut causes = Vec::new();
        match (watch.on, &watch.reach) {
            (Cause::Delete, _) if key.on_delete != Some(Action::Cascade) => {}
            (Cause::Delete, Reach::Columns { .. }) if is_whole => {
                causes.push(self.watch(key, &all, Cause::Delete, shared_reach()))
            }
            (Cause::Delete, Reach::Unknown) => causes.push(self.watch(key, &[], Cause::Delete, Reach::Unknown)),
            (Cause::Delete, reach) => {
                let mut relays = if let Reach::Relays(relays) = reach { relays.clone() } else { BTreeSet::new() };
                relays.insert(watch.table.clone());
                causes.push(self.watch(key, &[], Cause::Delete, Reach::Relays(relays)));
            }
            (Cause::Update, _) if parts.is_empty() => {}
            (Cause::Update, _) => {
                causes.extend((key.on_delete == Some(Action::SetNull)).then(|| of_nulls(Cause::Delete)));
                causes.extend(key.on_update.map(|action| match action {
                    Action::Cascade => self.watch(key, &parts, Cause::Update, shared_reach()),
                    Action::SetNull => of_nulls(Cause::Update),
                }));
            }
        }
        causes
    }
}

impl Definition {
    /// From the table's CREATE statement, since MariaDB's catalog hides a key's actions from a user who may only read.
    fn read(session: &mut Session, table: &Name) -> Result<Option<Self>> {
        const MISSING: [u16; 2] = [1049, 1146];
        let sql = match catalog::definition(session, table) {
            Err(error) if has_code(&error, &MISSING) => return Ok(Some(Self::default())),
            Ok(None) => return Ok(None),
            sql => sql?.unwrap_or_default(),
        };
        let tokens: Vec<Token> = tokens(&sql, Syntax::of(session.is_mariadb)).collect();
        let start = tokens.iter().position(|token| *token == Token::Sign('(')).unwrap_or(0);
        let mut definition = Self::default();
        for item in items(enclosed(&tokens[start..]).0) {
            match item {
                [Token::Word(column, true), ..] => definition.columns.push(column.to_lowercase()),
                [_constraint, _name, foreign, _key, rest @ ..] if foreign.is_any(&["FOREIGN"]) => {
                    let key = definition.key(rest, table, session.ignores_case);
                    definition.keys.extend(key.filter(|key| key.on_delete.or(key.on_update).is_some()));
                }
                _ => {}
            }
        }
        Ok(Some(definition))
    }

    /// Reads `(a, b) REFERENCES shop.parent (a, b) ON DELETE CASCADE`.
    fn key(&self, tokens: &[Token], table: &Name, ignores_case: bool) -> Option<ForeignKey> {
        let names = |list: &[Token]| list.iter().filter_map(Token::word).map(str::to_lowercase).collect::<Vec<_>>();
        let (own, rest) = enclosed(tokens);
        let (schema, parent, rest) = match rest.get(1..)? {
            [Token::Word(schema, _), Token::Sign('.'), Token::Word(parent, _), rest @ ..] => (schema, parent, rest),
            [Token::Word(parent, _), rest @ ..] => (&table.schema, parent, rest),
            _ => return None,
        };
        let (referenced, actions) = enclosed(rest);
        let action = |cause: &str| match actions.windows(2).find(|pair| pair[0].is_any(&[cause]))?[1].keyword().as_str()
        {
            "CASCADE" => Some(Action::Cascade),
            "SET" => Some(Action::SetNull),
            _ => None,
        };
        let place = |name: &String| self.columns.iter().position(|own| own == name);
        Some(ForeignKey {
            places: names(own).iter().map(place).collect::<Option<_>>()?,
            parent: Name { schema: schema.clone(), table: parent.clone() }.folded(ignores_case),
            referenced: names(referenced),
            on_delete: action("DELETE"),
            on_update: action("UPDATE"),
        })
    }
}

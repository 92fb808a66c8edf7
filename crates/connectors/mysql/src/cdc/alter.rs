//! The clauses of an ALTER TABLE.

use super::tokens::{Syntax, Token, enclosed, has_any, tokens, without};
use crate::catalog::Traits;
use crate::types::Column;

#[derive(Debug, PartialEq)]
pub enum Clause<'t> {
    /// Concerns an index, a constraint, a default or an option, and leaves rows and columns unchanged.
    Harmless,
    /// RENAME COLUMN, or CHANGE with the column's new definition.
    Rename {
        old: &'t str,
        new: &'t str,
        definition: Option<&'t [Token]>,
    },
    Drop(&'t str),
    RenameTable,
    Other,
}

impl<'t> Clause<'t> {
    pub fn read(tokens: &'t [Token]) -> Self {
        const INDEXES: [&str; 8] = ["INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK", "CONSTRAINT"];
        const OPTIONS: [&str; 10] = [
            "COMMENT",
            "AUTO_INCREMENT",
            "ALGORITHM",
            "LOCK",
            "ROW_FORMAT",
            "FORCE",
            "DISABLE",
            "ENABLE",
            "ALTER",
            "ENGINE",
        ];
        let Some((verb, rest)) = tokens.split_first() else { return Self::Harmless };
        let is_next = |keywords: &[&str]| rest.first().is_some_and(|next| next.is_any(keywords));
        match (verb.keyword().as_str(), without(rest, &["COLUMN", "IF", "EXISTS"])) {
            ("CHANGE", [Token::Word(old, _), Token::Word(new, _), definition @ ..]) => {
                Self::Rename { old, new, definition: Some(definition) }
            }
            _ if has_any(tokens, &["PRIMARY", "PARTITION", "BLACKHOLE"]) => Self::Other,
            ("ADD" | "DROP" | "RENAME", _) if is_next(&INDEXES) => Self::Harmless,
            ("RENAME", [Token::Word(old, _), _, Token::Word(new, _)]) if is_next(&["COLUMN"]) => {
                Self::Rename { old, new, definition: None }
            }
            ("RENAME", _) => Self::RenameTable,
            ("DROP", [Token::Word(column, _), ..]) => Self::Drop(column),
            _ if verb.is_any(&OPTIONS) => Self::Harmless,
            _ => Self::Other,
        }
    }
}

/// Whether a clause may change the index of any column in `places`.
pub fn may_move(clause: &[Token], places: &[usize]) -> bool {
    let is_only_first = places.iter().all(|place| *place == 0);
    let adds = clause.first().is_some_and(|verb| verb.is_any(&["ADD"]));
    match Clause::read(clause) {
        Clause::RenameTable => true,
        Clause::Drop(_) => !is_only_first,
        _ => has_any(clause, &["FIRST"]) || (has_any(clause, &["AFTER"]) && !(adds && is_only_first)),
    }
}

/// The column's traits under a new definition, if that leaves its place, its type and all its values as they are.
pub fn redefined(column: &Column, traits: Traits, definition: &[Token]) -> Option<Traits> {
    let declared: Vec<Token> = tokens(&column.declared, Syntax::of(false)).collect();
    let (own, new) = (type_of(&declared)?, type_of(definition)?);
    let says_not_null = definition.windows(2).any(|pair| pair[0].is_any(&["NOT"]) && pair[1].is_any(&["NULL"]));
    // With old settings a TIMESTAMP is NOT NULL unless it says otherwise.
    let is_not_null = says_not_null || (new.0 == "TIMESTAMP" && !has_any(definition, &["NULL"]));
    let is_auto_increment = has_any(definition, &["AUTO_INCREMENT", "SERIAL"]);
    let keeps_values = own == new
        && !traits.is_generated
        && !has_any(definition, &["AS", "FIRST", "AFTER", "PRIMARY", "REFERENCES"])
        && (traits.is_not_null || !is_not_null)
        && (traits.is_auto_increment || !is_auto_increment);
    keeps_values.then_some(Traits { is_not_null: says_not_null, is_auto_increment, is_generated: false })
}

/// The name of a definition's type, its arguments, and whether it is unsigned.
fn type_of(definition: &[Token]) -> Option<(String, &[Token], bool)> {
    let (name, rest) = definition.split_first()?;
    let name = match name.keyword().as_str() {
        "INTEGER" => "INT".to_owned(),
        "BOOL" | "BOOLEAN" => "TINYINT".to_owned(),
        "NUMERIC" => "DECIMAL".to_owned(),
        name => name.to_owned(),
    };
    // An integer's argument is only a width for display.
    let arguments = if name.ends_with("INT") || name == "YEAR" { &[] } else { enclosed(rest).0 };
    Some((name, arguments, has_any(rest, &["UNSIGNED", "ZEROFILL"])))
}

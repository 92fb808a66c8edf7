//! The values of `add_columns`: text with placeholders.

use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    File,
    Line,
    Sheet,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddedColumn {
    pub name: String,
    pub pieces: Vec<Piece>,
}

impl AddedColumn {
    pub fn parse(name: String, template: &str) -> Result<Self> {
        let (mut pieces, mut rest) = (Vec::new(), template);
        while let Some(start) = rest.find('{') {
            let known = [
                ("{{", Piece::Text("{".to_owned())),
                ("{file}", Piece::File),
                ("{line}", Piece::Line),
                ("{sheet}", Piece::Sheet),
            ];
            let found =
                known.into_iter().find_map(|(spelling, piece)| Some((rest[start..].strip_prefix(spelling)?, piece)));
            let (after, piece) = found.ok_or_else(|| {
                Error::config(format!("the added column `{name}` has an unknown placeholder"))
                    .hint("use {file}, {line}, {sheet} or a name from `for_each`; write {{ for a plain {")
                    .at_key("add_columns")
            })?;
            pieces.extend([Piece::Text(rest[..start].to_owned()), piece]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        pieces.retain(|piece| *piece != Piece::Text(String::new()));
        Ok(Self { name, pieces })
    }

    /// The column's value, if it has no placeholder.
    pub fn constant(&self) -> Option<String> {
        self.pieces.iter().map(|piece| if let Piece::Text(text) = piece { Some(text.as_str()) } else { None }).collect()
    }
}

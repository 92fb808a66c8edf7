//! What each mask does to one value. The results match PipelineWise's, so that its stored hashes still join with new
//! ones.

use alluvion_core::{Form, Mask, MaskKey, Scalar, Type};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::JSON;
use super::path::{Cell, Failure};
use crate::value;
use crate::value::Ordered;

const TEXT: Form = Form::Typed(Type::Text);

pub fn masked(mask: Mask, value: Option<Scalar<'_>>, key: Option<&MaskKey>) -> Result<Cell, Failure> {
    let value = match (mask, value) {
        (Mask::Null, _) => return Ok(Cell::NULL),
        (_, Some(Scalar { form: JSON, .. })) => return Err(Failure("it holds an object")),
        (Mask::Hidden, _) => return Ok(Cell::new(TEXT, "hidden".to_owned())),
        (Mask::Number, None) => return Ok(Cell::new(Form::Number, "0".to_owned())),
        (_, None) => return Ok(Cell::NULL),
        (_, Some(value)) => value,
    };
    let text = || value::spelled_for_hash(value);
    Ok(match mask {
        Mask::Hash => Cell::new(TEXT, hex::encode(Sha256::digest(text().as_bytes()))),
        Mask::HashSkipFirst(count) => Cell::new(TEXT, hash_after(&text(), count.into())),
        Mask::Hmac => Cell::new(TEXT, keyed_hash(&text(), key)?),
        Mask::SkipEnds(count) => Cell::new(TEXT, star_middle(&text(), count.into())),
        Mask::Date | Mask::Number if value.form == Form::Marker => Some(value).into(),
        Mask::Date => {
            Cell::new(value.form, first_of_year(value).ok_or(Failure("it holds a value that is not a date"))?)
        }
        Mask::Number if Ordered::number(value.text).is_some() => Cell::new(value.form, "0".to_owned()),
        Mask::Number => return Err(Failure("it holds a value that is not a number")),
        Mask::None | Mask::Null | Mask::Hidden => Cell::NULL,
    })
}

fn hash_after(text: &str, kept: usize) -> String {
    let (start, rest) = text.split_at(text.char_indices().nth(kept).map_or(text.len(), |(at, _)| at));
    format!("{start}{}", hex::encode(Sha256::digest(rest)))
}

fn keyed_hash(text: &str, key: Option<&MaskKey>) -> Result<String, Failure> {
    let mac =
        key.and_then(|key| Hmac::<Sha256>::new_from_slice(key.0.as_bytes()).ok()).ok_or(Failure("there is no key"))?;
    Ok(hex::encode(mac.chain_update(text).finalize().into_bytes()))
}

fn star_middle(text: &str, kept: usize) -> String {
    let length = text.chars().count();
    let is_shown = |at: usize| length > 2 * kept && (at < kept || at >= length - kept);
    text.chars().enumerate().map(|(at, letter)| if is_shown(at) { letter } else { '*' }).collect()
}

/// Moves a date to 1 January, and keeps its year, time and offset.
fn first_of_year(Scalar { form, text, .. }: Scalar<'_>) -> Option<String> {
    if matches!(text, "" | "infinity" | "-infinity") {
        return Some(text.to_owned());
    }
    let year_end = 1 + text.get(1..).filter(|_| value::fits(text, Type::Timestamp))?.find('-')?;
    let time = match text.get(year_end + "-01-01".len()..)? {
        "" if form != Form::Typed(Type::Date) => "T00:00:00",
        time => time,
    };
    Some(format!("{}-01-01{time}", &text[..year_end]))
}

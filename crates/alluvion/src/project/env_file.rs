//! A `.env` file: lines like `NAME=value`, as Docker Compose and python-dotenv read them.

use std::path::Path;

use alluvion_core::{Code, Error, Result};

use super::variables::{Variables, is_name};
use super::yaml;

/// The file's variables in its order. No error shows a line, which may hold a secret.
pub fn read_env_file(path: &Path) -> Result<Vec<(String, String)>> {
    let file = path.display().to_string();
    let unreadable =
        |error| Error::config(format!("cannot read {file}: {error}")).hint("check its path and its rights");
    let text = yaml::decode(&file, &std::fs::read(path).map_err(unreadable)?)?;
    let (mut found, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let variables = Variables { folder: path.parent().unwrap_or(Path::new("")), further: &found };
        let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
        let (entry, after) = entry(rest, &variables).map_err(|error| error.within(format!("{file} line {line}")))?;
        found.extend(entry);
        rest = after.trim_start();
    }
    Ok(found)
}

/// The first line's variable, if it has one, and the text after that.
fn entry<'t>(text: &'t str, variables: &Variables<'_>) -> Result<(Option<(String, String)>, &'t str)> {
    let (line, next_lines) = text.split_once('\n').unwrap_or((text, ""));
    let (name, value) = line.split_once('=').map_or((line, None), |(name, value)| (name, Some(value)));
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    let is_plain = is_name(&name.replace(['.', '-'], "_"));
    let value = match value {
        Some(value) if is_plain => value,
        // A name by itself passes the environment's value on.
        _ if line.starts_with('#') || is_plain => return Ok((None, next_lines)),
        _ => return Err(Error::config("this is not a line like NAME=value").hint("start a comment with #")),
    };
    let from_value = &text[line.len() - value.trim_start().len()..];
    let (value, after) = match value.trim_start().chars().next() {
        Some('\'') => quoted(&from_value[1..], '\'').map(|(value, after)| (Ok(value), after))?,
        Some('"') => quoted(&from_value[1..], '"').map(|(value, after)| (variables.fill_text(&value), after))?,
        _ => {
            let comment = [" #", "\t#"].into_iter().filter_map(|start| value.find(start)).min();
            (variables.fill_text(value[..comment.unwrap_or(value.len())].trim()), next_lines)
        }
    };
    match value {
        // Skip the line: only a command that needs this variable should fail.
        Err(error) if error.is(Code::UnsetVariable) => Ok((None, after)),
        value => Ok((
            Some((name.to_owned(), value.map_err(|error| error.hint("in single quotes, a value is taken as it is"))?)),
            after,
        )),
    }
}

/// The value up to the closing quote, which may be on a later line, and the lines after that.
fn quoted(text: &str, quote: char) -> Result<(String, &str)> {
    let (mut value, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        if character == quote {
            let (end, next_lines) = rest.split_once('\n').unwrap_or((rest, ""));
            if !end.trim().is_empty() && !end.trim_start().starts_with('#') {
                return Err(
                    Error::config("there is text after the closing quote").hint("put all of the value in quotes")
                );
            }
            return Ok((value, next_lines));
        }
        let escapes = [('n', '\n'), ('r', '\r'), ('t', '\t'), ('"', '"'), ('\\', '\\')];
        match escapes.into_iter().find(|(next, _)| quote == '"' && character == '\\' && rest.starts_with(*next)) {
            Some((_, meant)) => value.extend(characters.next().map(|_| meant)),
            None => value.push(character),
        }
    }
    Err(Error::config("the value's quote is not closed").hint(format!("end it with {quote}")))
}

//! `${NAME}`, `${NAME:-default}` and `${file:PATH}`. They are filled in after parsing, so a value cannot add structure.

use std::env::VarError;
use std::path::Path;

use alluvion_core::{Code, Error, Node, Result, text};

use super::yaml;

const SPELLING: &str = "write ${NAME}, ${NAME:-default} or ${file:PATH}; write $${ for a plain ${";
/// Enough for any secret, and stops a path such as /dev/zero from filling the memory.
const LARGEST_FILE: u64 = 1 << 20;
const DEEPEST_DEFAULT: usize = 16;

pub struct Variables<'a> {
    /// Where relative paths start.
    pub folder: &'a Path,
    /// Fallback values for names that the environment lacks.
    pub further: &'a [(String, String)],
}

impl Variables<'_> {
    /// An error for a value that is missing has [`Code::UnsetVariable`].
    pub fn fill_node(&self, node: &Node) -> Result<Node> {
        yaml::map_texts(node, &|text, read| self.fill(text, read, 0)).map(yaml::with_literals)
    }

    pub fn fill_text(&self, text: &str) -> Result<String> {
        self.fill(text, &mut Vec::new(), 0)
    }

    /// Records each variable's value in `read`, so that messages can redact it.
    fn fill(&self, text: &str, read: &mut Vec<(String, String)>, depth: usize) -> Result<String> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, "${"]);
                rest = after;
                continue;
            }
            let malformed = || Error::config("`${` is not followed by a variable's name and `}`").hint(SPELLING);
            let (inside, after) =
                up_to_closing_brace(after).filter(|_| depth < DEEPEST_DEFAULT).ok_or_else(malformed)?;
            let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, rest)| (name, Some(rest)));
            let value = match name.strip_prefix("file:") {
                Some(path) => self.of_file(&self.fill(path, &mut Vec::new(), depth + 1)?),
                None if is_name(name) => self.of_environment(name),
                None => Err(malformed()),
            };
            let is_lacking = value.as_ref().map_or_else(|error| error.is(Code::UnsetVariable), String::is_empty);
            let value = match default.filter(|_| is_lacking) {
                Some(default) => self.fill(default, read, depth + 1)?,
                None => value.inspect(|value| read.push((name.to_owned(), value.clone())))?,
            };
            filled.extend([before, &value]);
            rest = after;
        }
        Ok(filled + rest)
    }

    fn of_environment(&self, name: &str) -> Result<String> {
        let further = self.further.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
        std::env::var(name).or_else(|error| match error {
            VarError::NotPresent if name.starts_with("ALLUVION_JOB_") || name == "ALLUVION_CHANGED_TABLES" => {
                Err(Error::config(format!("{name} is set only while a hook runs"))
                    .hint(format!("in a shell, write ${name}")))
            }
            VarError::NotPresent => further.ok_or_else(|| {
                Error::config(format!("the environment variable {name} is not set"))
                    .hint(format!(
                        "set it, put it in .env, or give a default with ${{{name}:-VALUE}}; write $${{ for a plain ${{"
                    ))
                    .with_code(Code::UnsetVariable)
            }),
            VarError::NotUnicode(_) => Err(Error::config(format!("the environment variable {name} is not UTF-8"))),
        })
    }

    /// The file's text, without the trailing newline that editors and `echo` add.
    fn of_file(&self, path: &str) -> Result<String> {
        use std::io::Read;
        let home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        let (place, mut bytes) = (home.unwrap_or_else(|| self.folder.join(path)), Vec::new());
        std::fs::File::open(place).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).map_err(
            |error| {
                let error = Error::config(format!("cannot read the file {path}: {error}"));
                error.hint("check the path, which starts at the project's folder").with_code(Code::UnsetVariable)
            },
        )?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(Error::config(format!("the file {path} is too large for a value")).hint("it may have 1 MiB"));
        }
        let text = text::of_settings(&bytes).map_err(|(_, error)| error.within(path))?;
        Ok(text.trim_end_matches(['\r', '\n']).to_owned())
    }
}

pub fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A default may hold braces of its own.
fn up_to_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let end = text.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

//! Where a setting was written, so that an error can point at it.

use std::sync::Arc;

use super::Error;

#[derive(Debug, Clone)]
pub enum Place {
    /// The command line, at no flag in particular.
    Arguments,
    /// A flag, by its name without the dashes in front.
    Flag(Arc<str>),
    Line(Arc<Line>),
}

/// A line of a project file.
#[derive(Debug)]
pub struct Line {
    pub file: Arc<str>,
    pub number: usize,
    pub text: String,
}

impl Place {
    /// Names this place as the one at fault.
    pub fn blame(&self, mut error: Error) -> Error {
        error.place = Some(self.clone());
        error
    }
}

impl Error {
    /// Drops the text of the config line, and keeps its file and number.
    #[must_use]
    pub fn without_line(self) -> Self {
        let Some(Place::Line(line)) = &self.place else { return self };
        let line = Line { file: Arc::clone(&line.file), number: line.number, text: String::new() };
        Place::Line(Arc::new(line)).blame(self)
    }

    #[must_use]
    pub fn without_place(mut self) -> Self {
        self.place = None;
        self
    }
}

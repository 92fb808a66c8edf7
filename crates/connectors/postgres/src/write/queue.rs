//! Statements that wait to be sent together with a later one, since a distant server makes each round trip slow.

use alluvion_core::Result;
use alluvion_postgres_client::{Answer, Client, Failed, Statement};
use alluvion_sql::Kind;

use super::errors;

#[derive(Default)]
pub struct Queue(Vec<(Kind, String, Vec<Option<String>>)>);

impl Queue {
    /// Queues a statement, and returns the index that its answer will have.
    pub fn push(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> usize {
        self.0.push((kind, sql.to_owned(), parameters.iter().map(|text| text.map(str::to_owned)).collect()));
        self.0.len() - 1
    }

    /// Gives an answer for each statement.
    pub fn send(&mut self, client: &mut Client) -> Result<Vec<Answer>> {
        let queued = std::mem::take(&mut self.0);
        let parameters: Vec<Vec<Option<&str>>> =
            queued.iter().map(|(.., parameters)| parameters.iter().map(Option::as_deref).collect()).collect();
        let statements: Vec<Statement<'_>> =
            queued.iter().zip(&parameters).map(|((_, sql, _), parameters)| Statement::new(sql, parameters)).collect();
        client.pipeline(&statements).map_err(|Failed { answers, error }| {
            errors::explain(error, queued.get(answers.len()).map_or(Kind::Rows, |(kind, ..)| *kind))
        })
    }

    /// Sends one more statement with those that wait, and gives its answer.
    pub fn ask(&mut self, client: &mut Client, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Answer> {
        self.push(kind, sql, parameters);
        Ok(self.send(client)?.pop().unwrap_or_default())
    }
}

//! A small helper process that ends the session if Alluvion is killed. Snowflake would keep its locks for minutes, and
//! its temporary tables and staged files for hours.

use std::io::{BufRead, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use alluvion_http_client::Url;

use crate::{Config, client, config};

/// Its input is the address and the `ca_file`, a line each, and then each new token. An empty line makes it exit
/// without ending the session.
pub struct Keeper(Child);

impl Keeper {
    /// None if the keeper cannot be started. A load works without one.
    pub fn start(config: &Config) -> Option<Self> {
        let (program, arguments) = config.keeper.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut keeper = Self(command.spawn().ok()?);
        keeper.tell(&format!("{}\n{}", config.base, config.get("ca_file").unwrap_or_default()));
        Some(keeper)
    }

    pub fn tell(&mut self, line: &str) {
        self.0.stdin.iter_mut().for_each(|input| drop(input.write_all(format!("{line}\n").as_bytes())));
    }

    pub fn dismiss(mut self) {
        self.tell("");
        let _ = self.0.wait();
    }
}

/// The keeper's own work, which it does once its input has ended.
pub fn keep(input: impl BufRead) {
    let mut lines = input.lines().map_while(Result::ok);
    let base = lines.next().and_then(|base| Url::parse(&base).ok());
    let ca_file = lines.next().filter(|path| !path.is_empty());
    if let Some((base, token)) = base.zip(lines.last().filter(|token| !token.is_empty())) {
        // The last statement may still be on its way.
        std::thread::sleep(Duration::from_millis(400));
        config::client(&base, ca_file.as_deref()).iter().for_each(|client| client::end(client, &token));
    }
}

//! Finds out whether a pooler lends our session to its other clients, without changing anything in it.

use std::time::Duration;

use alluvion_core::Result;
use postgres_protocol::message::frontend;

use crate::Client;
use crate::endpoint::Endpoint;
use crate::errors::refused;

const PROCESS: &str = "SELECT pg_catalog.pg_backend_pid()";
/// After this, a proxy that stops sharing a session once it has any state, as RDS Proxy does, keeps it for us.
const PIN: &str = "PREPARE alluvion_pin AS SELECT; DEALLOCATE alluvion_pin";
/// An idle pool is found out in the first round; a busy one might deal out its sessions as we expect, by chance.
const ROUNDS: u32 = 5;
const TURN: Duration = Duration::from_millis(50);

impl Client {
    /// Whether a pooler is in between. It invents the cancel key, which otherwise holds the server process's id.
    pub(super) fn is_pooled(&mut self) -> Result<bool> {
        Ok(self.process()? != self.announced_process.map(|id| id.to_string()))
    }

    fn process(&mut self) -> Result<Option<String>> {
        Ok(self.values(PROCESS, &[])?.next())
    }

    /// A session is shared if we get another one, or if a second client gets ours. With none to spare, that client
    /// waits; and since a pooler serves its clients in order, we overtake it only with a session of our own.
    pub(super) fn refuse_shared_session(&mut self, endpoint: &Endpoint) -> Result<()> {
        let ours = self.values(&format!("{PIN}; {PROCESS}"), &[])?.next();
        let mut other = endpoint.open_another(&self.wait_limit).map_err(|failure| failure.error)?;
        for _ in 0..ROUNDS {
            if !other.is_busy() {
                other.request(PROCESS, |output| frontend::query(PROCESS, output))?;
            }
            let has_ours = other.fill(TURN)? && other.first_value()? == ours;
            // Twice, or two sessions that take turns would look like one each.
            if has_ours || self.process()? != ours || self.process()? != ours {
                return Err(refused("this is a pooler that shares sessions, as in transaction or statement mode")
                    .hint(
                        "connect to the server itself, or to a pool with `pool_mode = session`; \
                     other clients would be left with Alluvion's settings and locks",
                    ));
            }
        }
        Ok(())
    }
}

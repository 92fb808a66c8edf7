//! Answers the server's requests for proof of who we are.

use alluvion_core::{Error, Result};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;

use crate::config::{Binding, Config};
use crate::errors::{refused, unexpected, unsendable};
use crate::fields::Fields;
use crate::password::Password;
use crate::tls;
use crate::wire::Wire;

const OK: u32 = 0;
const CLEARTEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

pub struct Login<'a> {
    config: &'a Config,
    password: &'a Password,
    /// An exchange in which the server has yet to prove that it knows the password.
    scram: Option<ScramSha256>,
    is_bound: bool,
}

impl<'a> Login<'a> {
    pub fn new(config: &'a Config, password: &'a Password) -> Self {
        Self { config, password, scram: None, is_bound: false }
    }

    /// Queues the answer to the current message, and returns whether the login has succeeded.
    pub fn answer(&mut self, wire: &mut Wire) -> Result<bool> {
        let body = wire.body().to_vec();
        let mut fields = Fields(&body);
        let failed = |error| refused(format!("the server's SCRAM proof is invalid: {error}"));
        match (fields.u32()?, &mut self.scram) {
            (OK, None) => return self.check_binding().map(|()| true),
            (CLEARTEXT, None) => {
                self.check_binding()?;
                frontend::password_message(self.secret()?, &mut wire.output).map_err(unsendable)?;
            }
            (MD5, None) => {
                self.check_binding()?;
                let hash = md5_hash(self.config.user().as_bytes(), self.secret()?, fields.array()?);
                frontend::password_message(hash.as_bytes(), &mut wire.output).map_err(unsendable)?;
            }
            (SASL, None) => self.start_scram(fields, wire)?,
            (SASL_CONTINUE, Some(scram)) => {
                scram.update(fields.0).map_err(failed)?;
                frontend::sasl_response(scram.message(), &mut wire.output).map_err(unsendable)?;
            }
            (SASL_FINAL, Some(scram)) => {
                scram.finish(fields.0).map_err(failed)?;
                self.scram = None;
            }
            (_, Some(_)) | (SASL_CONTINUE | SASL_FINAL, None) => return Err(unexpected("a SCRAM step out of order")),
            _ => return Err(unsupported_method()),
        }
        Ok(false)
    }

    fn start_scram(&mut self, mut fields: Fields<'_>, wire: &mut Wire) -> Result<()> {
        let offered: Vec<String> = std::iter::from_fn(|| fields.text().ok()).collect();
        let offers = |mechanism| offered.iter().any(|name| name == mechanism);
        let certificate =
            wire.transport.server_certificate().filter(|_| self.config.channel_binding != Binding::Disable);
        let (mechanism, binding) = match certificate.and_then(tls::end_point_hash) {
            Some(hash) if offers(SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
            }
            _ if !offers(SCRAM_SHA_256) => return Err(unsupported_method()),
            // Saying that we support channel binding lets the server detect that an attacker removed its offer.
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        self.is_bound = mechanism == SCRAM_SHA_256_PLUS;
        self.check_binding()?;
        let scram = self.scram.insert(ScramSha256::new(self.secret()?, binding));
        frontend::sasl_initial_response(mechanism, scram.message(), &mut wire.output).map_err(unsendable)
    }

    fn check_binding(&self) -> Result<()> {
        if self.config.channel_binding == Binding::Require && !self.is_bound {
            return Err(refused("channel_binding is `require`, but this login cannot be bound to the channel")
                .hint("channel binding needs TLS, scram-sha-256 in pg_hba.conf, and an RSA or ECDSA certificate"));
        }
        Ok(())
    }

    fn secret(&self) -> Result<&'a [u8]> {
        self.password.secret.as_deref().ok_or_else(|| {
            refused(format!("the server wants a password for user \"{}\", and there is none", self.config.user()))
                .hint(&self.password.hint)
        })
    }
}

fn unsupported_method() -> Error {
    refused("the server asks for a kind of authentication that Alluvion lacks, such as GSSAPI or OAuth")
        .hint("use scram-sha-256 or cert for this user in pg_hba.conf")
}

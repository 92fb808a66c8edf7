//! `serve`: a project's syncs on their schedules, and a page that shows them.
//!
//! The `state` holds all that is known of each sync, so that the `api` and the `metrics` never wait for a destination. The
//! `scheduler` has `history_poll` read each sync's history, starts a `worker` for each job, and has `reload` watch the project
//! file. A sync's `health` follows from its jobs alone, and its `timetable` from that. The `monitor` checks for stale data and
//! growing slots.

mod access;
mod api;
mod health;
mod history;
mod history_poll;
mod http;
mod metrics;
mod monitor;
mod reload;
mod scheduler;
mod state;
mod timetable;
mod worker;

use std::net::{TcpListener, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use alluvion::find_project;
use alluvion_core::{ByteSize, Context, Error, Place, Result, Stop};

use self::reload::ProjectFile;
use self::state::Shared;

pub struct ServeOptions {
    /// The project file, or its folder.
    pub config: Option<PathBuf>,
    pub listen: String,
    pub token: Option<String>,
    /// How many jobs run at once, not counting those that follow a change log.
    pub jobs: NonZeroUsize,
    /// The most memory for each job.
    pub memory: ByteSize,
    /// See [`alluvion::RunOptions::parallel`].
    pub parallel: Option<NonZeroUsize>,
}

pub fn serve(args: &ServeOptions, stop: &Stop) -> Result<()> {
    let token = args.token.clone().or_else(|| std::env::var("ALLUVION_TOKEN").ok()).filter(|token| !token.is_empty());
    let (file, project) = ProjectFile::open(find_project(args.config.as_deref())?)?;
    let listener = listen(&args.listen, token.is_some())?;
    let url = format!("http://{}", listener.local_addr()?);
    let shared = Arc::new(Shared::new(project, args.memory, args.parallel, stop.clone()));
    http::start(listener, token, Arc::clone(&shared))?;
    tracing::info!(url, "listening on {url}");
    let watched = Arc::clone(&shared);
    std::thread::Builder::new().name("monitor".to_owned()).spawn(move || monitor::run(&watched))?;
    scheduler::run(&shared, file, args.jobs.get());
    tracing::info!("stopped");
    Ok(())
}

fn listen(written: &str, has_token: bool) -> Result<TcpListener> {
    let refuse = |error: Error| Place::Flag("listen".into()).blame(error);
    let address = written.to_socket_addrs().ok().and_then(|mut all| all.next());
    let address = address.ok_or_else(|| {
        refuse(Error::config(format!("`{written}` is not an address")).hint("write it like 127.0.0.1:8080"))
    })?;
    if !address.ip().is_loopback() && !has_token {
        let error = Error::config(format!("{address} can be reached from other machines, and so needs a token"));
        return Err(refuse(error.hint("set ALLUVION_TOKEN (--token) to a long random text, or listen on 127.0.0.1")));
    }
    let listener = TcpListener::bind(address).within(|| format!("cannot listen on {address}"));
    listener.map_err(|error| error.hint("choose another port with --listen"))
}

//! The `alluvion` program: it reads the command line, has the library do the work, and shows what happened.

mod args;
mod caller;
mod commands;
mod environment;
mod flags;
mod logs;
mod scope;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use alluvion::panics;
use alluvion::registry::HELPERS;
use alluvion_console::Console;
use alluvion_core::{Result, Stop};
use clap::Parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::args::{Cli, LogFormat};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Some(helper) =
        HELPERS.iter().find(|helper| std::env::args_os().nth(1).is_some_and(|name| name == helper.name))
    {
        (helper.run)(&mut std::io::stdin().lock());
        return ExitCode::SUCCESS;
    }
    std::panic::set_hook(Box::new(panics::note));
    let mut console = Console::new(false);
    panics::contain(|| start(&mut console)).unwrap_or_else(|failure| console.fail(failure));
    console.finish()
}

fn start(console: &mut Console) -> Result<()> {
    let (arguments, has_caller) = match arguments().as_slice() {
        [_, command, file] if command == caller::COMMAND => (caller::arguments(file.as_ref())?, true),
        own => (own.to_vec(), false),
    };
    // Looked for by hand, so that arguments that do not parse get a JSON answer too.
    *console =
        Console::new(arguments.iter().take_while(|argument| *argument != "--").any(|argument| argument == "--json"));
    match Cli::try_parse_from(arguments) {
        Ok(cli) => {
            alluvion_console::log::start(cli.verbose, cli.log_format == LogFormat::Json);
            environment::load(&cli)?;
            let stop = stop_on_signals()?;
            if has_caller {
                caller::stop_with_caller(stop.clone());
            }
            commands::dispatch(cli.command, &stop, console)
        }
        Err(answer) => {
            console.answer_usage(&answer);
            Ok(())
        }
    }
}

/// The arguments. If the binary is invoked as `target-alluvion` or `pipelinewise`, that subcommand is inserted.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let command = match arguments.first().and_then(|program| Path::new(program).file_stem()?.to_str()) {
        Some("target-alluvion") => "target",
        Some("pipelinewise") => "pipelinewise",
        _ => return arguments,
    };
    arguments.splice(..1, ["alluvion".into(), command.into()]);
    arguments
}

/// The first signal asks the work to stop; a second one ends the process.
fn stop_on_signals() -> Result<Stop> {
    // One request may arrive twice: `timeout` also signals its group, and a calling program passes on a Ctrl-C.
    const ECHO: Duration = Duration::from_millis(200);
    let (stop, ends_at_once) = (Stop::default(), Arc::new(AtomicBool::new(false)));
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 1, Arc::clone(&ends_at_once))?;
        signal_hook::flag::register(signal, stop.flag())?;
    }
    std::thread::spawn(move || {
        signals.forever().next();
        std::thread::sleep(ECHO);
        ends_at_once.store(true, Ordering::SeqCst);
    });
    Ok(stop)
}

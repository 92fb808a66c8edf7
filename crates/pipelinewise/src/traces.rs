//! The traces of a tap's runs in the runtime folder: its lock and its log files, and the commands that go by those.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use alluvion_console::{Console, Grid, transcript};
use alluvion_core::{Context, Error, Result, Stop};
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};

use crate::runtime::{Pipeline, Runtime};

const PID_FILE: &str = "pipelinewise.pid";
const POLL: Duration = Duration::from_millis(20);

/// The system releases the lock when its process ends, so a killed run blocks no other.
pub struct Lock(PathBuf, File);

impl Lock {
    pub fn take(pipeline: &Pipeline) -> Result<Self> {
        // Retry, because `status` takes the lock for a moment.
        const TRIES: usize = 10;
        let path = pipeline.folder().join(PID_FILE);
        for _ in 0..TRIES {
            let mut file = File::options().create(true).append(true).open(&path).within(|| path.display())?;
            // The run before may have removed the file since it was opened.
            let is_current = |file: &File| {
                path.metadata().ok().zip(file.metadata().ok()).is_some_and(|(now, own)| now.ino() == own.ino())
            };
            if file.try_lock().is_ok() && is_current(&file) {
                file.set_len(0).and_then(|()| write!(file, "{}", std::process::id())).within(|| path.display())?;
                return Ok(Self(path, file));
            }
            std::thread::sleep(POLL);
        }
        Err(Error::conflict(format!("tap {} is already running", pipeline.tap.id))
            .hint("let it finish, or end it with `stop_tap`"))
    }

    fn is_held(folder: &Path) -> bool {
        File::open(folder.join(PID_FILE)).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0).and_then(|()| self.1.unlock());
    }
}

/// A run's log, whose name ends in its status.
pub struct RunLog(PathBuf);

impl RunLog {
    pub fn start(pipeline: &Pipeline, engine: &str) -> Result<Self> {
        let (folder, time) = (pipeline.folder().join("log"), Timestamp::now().strftime("%Y%m%d_%H%M%S"));
        let path = folder.join(format!("{}-{}-{time}.{engine}.log.running", pipeline.target.id, pipeline.tap.id));
        let file = std::fs::create_dir_all(&folder).and_then(|()| File::create(&path));
        transcript::add_file(file.within(|| path.display())?);
        Ok(Self(path))
    }

    pub fn finish(self, status: &str) -> Result<()> {
        std::fs::rename(&self.0, self.0.with_extension(status)).within(|| self.0.display())
    }
}

/// When the last run that has ended began, and its result. A log that a killed run has left counts as failed.
fn last_run(folder: &Path, is_running: bool) -> Option<(String, &'static str)> {
    let runs = std::fs::read_dir(folder.join("log")).ok()?.flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let (start, status) = name.rsplit_once(".log.").filter(|(_, status)| !(is_running && *status == "running"))?;
        let time =
            jiff::civil::DateTime::strptime("%Y%m%d_%H%M%S", start.rsplit_once('.')?.0.rsplit_once('-')?.1).ok()?;
        Some((time, entry.metadata().ok()?.modified().ok()?, status == "success"))
    });
    runs.max().map(|(time, _, is_success)| (time.to_string(), if is_success { "success" } else { "failed" }))
}

pub fn status(console: &mut Console) -> Result<()> {
    let runtime = Runtime::locate()?;
    let all = runtime.imported()?;
    let mut grid = Grid::new([
        "Tap ID",
        "Tap Type",
        "Target ID",
        "Target Type",
        "Enabled",
        "Status",
        "Last Sync",
        "Last Sync Result",
    ]);
    for each in &all {
        let folder = runtime.folder(&each.target_id, &each.tap_id);
        let is_running = Lock::is_held(&folder);
        let (time, result) = last_run(&folder, is_running).unwrap_or((String::new(), "unknown"));
        let status = if is_running {
            "running"
        } else if each.is_ready || result == "success" {
            "ready"
        } else {
            "not-configured"
        };
        grid.row([&each.tap_id, &each.tap_type, &each.target_id, &each.target_type, "True", status, &time, result]);
    }
    let table: String = grid.take_lines().iter().map(|line| format!("{line}\n")).collect();
    console.write(format!("{table}{} pipeline(s)\n", all.len()).as_bytes());
    Ok(())
}

pub fn stop(pipeline: &Pipeline, stop: &Stop, console: &mut Console) -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(60);
    let (folder, tap) = (pipeline.folder(), &pipeline.tap.id);
    // Only the holder of the lock has written the id, so it cannot be another process's.
    let written = Lock::is_held(&folder).then(|| std::fs::read_to_string(folder.join(PID_FILE)).ok()).flatten();
    let pid = written.and_then(|id| Pid::from_raw(id.trim().parse().ok().filter(|id| *id > 1)?));
    let pid = pid.ok_or_else(|| Error::conflict(format!("tap {tap} is not running")))?;
    kill_process(pid, Signal::TERM).map_err(|error| Error::system(format!("cannot stop tap {tap}: {error}")))?;
    let started = Instant::now();
    while Lock::is_held(&folder) {
        if started.elapsed() > TIMEOUT {
            return Err(
                Error::system(format!("tap {tap} is still running")).hint("run `stop_tap` again to end it at once")
            );
        }
        stop.sleep(POLL)?;
    }
    console.line(format!("tap {tap} has stopped"));
    Ok(())
}

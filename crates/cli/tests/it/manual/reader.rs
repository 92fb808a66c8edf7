//! Follows a page as its reader would: saves its files, runs its `sh` blocks, and compares their output.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use alluvion_testing::free_ports;
use alluvion_testing::postgres::{Database, PASSWORD, Server};
use alluvion_testing::sshd::Sshd;
use regex_lite::Regex;
use rustix::process::{Pid, Signal, kill_process_group};

use super::page::Page;
use crate::support::{Folder, Run, checkout, tool};

/// Each block is a shell of its own, which takes over the folder and the variables of the one before.
const RESTORE: &str = "set -eo pipefail; exec 2>&1; . \"$STATE\"";
const SAVE: &str = "{ export -p; echo \"cd '$PWD'\"; } >\"$STATE\"; echo -n \"$PWD\" >\"$STATE.folder\"";

struct Reader {
    /// The block that runs "until Ctrl-C".
    second_terminal: Option<Child>,
    folder: Folder,
    _servers: (Vec<Database>, Option<Sshd>),
}

pub fn follow(page: &Page) {
    let mut reader = Reader::new(page);
    // Another program may have the port that the pages name.
    let port = free_ports::<1>()[0].to_string();
    for (index, block) in page.blocks.iter().enumerate() {
        let (text, next) = (block.text.replace("8080", &port), page.blocks.get(index + 1));
        if let Some(file) = block.file() {
            reader.folder.write(&format!("{}/{file}", reader.folder.read("state.folder")), text);
        } else if block.language == "sh" {
            if block.title().contains("Ctrl-C") {
                reader.press_ctrl_c();
            }
            if block.title().contains("until Ctrl-C") {
                reader.start_in_second_terminal(&text);
            } else {
                let shown = next.filter(|next| next.language == "text");
                reader.run(&page.name, &text, shown.map_or("", |shown| &shown.text));
            }
        }
    }
}

impl Reader {
    /// It has only the servers and tools that the page names.
    fn new(page: &Page) -> Self {
        let names = |word: &str| page.blocks.iter().any(|block| block.text.contains(word));
        let program = std::env::var("ALLUVION").unwrap_or(env!("CARGO_BIN_EXE_alluvion").to_owned());
        let (folder, mut databases, mut variables) = (Folder::new(), Vec::new(), Vec::new());
        let mut path = vec![folder.path("work/scripts")];
        folder.script("work/scripts/alluvion", &format!("exec '{program}' \"$@\""));
        folder.write("state", "cd work").write("state.folder", "work");
        let copied = Command::new("cp").arg("-r").arg(checkout("examples")).arg(folder.path("work")).status();
        assert!(copied.unwrap().success());

        for name in ["SHOP_URL", "WAREHOUSE_URL", "PGDATABASE"].into_iter().filter(|name| names(name)) {
            let database = Server::shared().database();
            if name == "PGDATABASE" {
                let login = [("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGPASSWORD", PASSWORD)];
                variables.extend(login.map(|(name, value)| (name, value.to_owned())));
                variables.extend([(name, database.name().to_owned()), ("PGPORT", database.port().to_string())]);
            } else {
                variables.push((name, database.url()));
            }
            databases.push(database);
            path.push(Server::shared().bin(""));
        }
        let bastion = names("$BASTION").then(Sshd::start);
        if let Some(bastion) = &bastion {
            databases[0].sql(&std::fs::read_to_string(checkout("examples/shop.sql")).unwrap());
            variables.extend([("BASTION", "etl@bastion".to_owned()), ("SHOP_URL", Sshd::hidden(&databases[0].url()))]);
            variables.extend(bastion.variables());
        }
        let tools = ["pyiceberg", "datasette", "dbt", "python-tests"].into_iter();
        for name in tools.filter(|name| names(name.trim_end_matches("-tests"))) {
            path.push(Path::new(&tool(name, "python")).with_file_name(""));
        }
        path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        variables.push(("PATH", std::env::join_paths(path).unwrap().into_string().unwrap()));
        variables.extend([("STATE", folder.path("state").display().to_string()), ("DO_NOT_TRACK", "1".to_owned())]);
        Self { second_terminal: None, folder: folder.with_variables(variables), _servers: (databases, bastion) }
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = self.folder.command_of("bash", "-c");
        shell.arg(format!("{RESTORE}\n{script}"));
        shell
    }

    /// While a second terminal is at work, a block with output is tried until that shows.
    fn run(&self, page: &str, script: &str, shown: &str) {
        let (started, may_wait) = (Instant::now(), self.second_terminal.is_some() && !shown.is_empty());
        loop {
            let run = Run::from(self.shell(&format!("{script}{SAVE}")).output().unwrap());
            let (printed, expected) = (comparable(&run.stdout), comparable(shown));
            let mut lines = printed.lines();
            let missing = expected.lines().find(|line| !line.is_empty() && !lines.any(|own| own == *line));
            if run.code == Some(0) && missing.is_none() {
                return;
            }
            let fault = missing.map_or(format!("exit code {:?}", run.code), |line| format!("no line `{line}`"));
            let has_time = may_wait && started.elapsed() < Duration::from_secs(120);
            assert!(has_time, "{page}: {fault} from\n{script}\nwhich printed\n{}", run.stdout);
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    fn start_in_second_terminal(&mut self, script: &str) {
        self.second_terminal = Some(self.shell(script).process_group(0).spawn().unwrap());
    }

    fn press_ctrl_c(&mut self) {
        if let Some(shell) = self.second_terminal.take() {
            // A shell that was started in the background may ignore SIGINT. The programs treat both signals alike.
            let _ = kill_process_group(Pid::from_child(&shell), Signal::TERM);
            // The output ends only when the shell's programs have ended too.
            shell.wait_with_output().unwrap();
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.press_ctrl_c();
    }
}

/// Without what differs from run to run: spacing, job ids, times and durations.
fn comparable(output: &str) -> String {
    let time = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.]*(Z|\+00(:00)?)?";
    let varying = Regex::new(&format!(r"\b([0-9a-z]{{12}}|{time}|[\d.]+ ?m?s|alluvion_[0-9a-z]{{8,}})\b")).unwrap();
    let line = |line: &str| varying.replace_all(line, "…").split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    output.lines().map(line).collect()
}

//! What `ssh` is told: its config and its arguments.

use std::path::Path;
use std::process::{Command, Stdio};

use alluvion_core::{Error, Result};

use crate::Bastion;

/// `ssh` takes the first value that it reads, so these win over the user's. They are in a file, since only that is passed
/// on to the `ssh` of a `ProxyJump`.
const SETTINGS: &str = "\
BatchMode yes
StrictHostKeyChecking yes
NoHostAuthenticationForLocalhost no
UpdateHostKeys no
ControlPath none
ControlPersist no
ClearAllForwardings yes
PermitLocalCommand no
RemoteCommand none
RequestTTY no
Tunnel no
LogLevel INFO
ServerAliveInterval 10
ServerAliveCountMax 3
";
const USERS_SETTINGS: &str = "Include ~/.ssh/config\nInclude /etc/ssh/ssh_config\n";
/// OpenSSH before 8.7 refuses this option.
const STAY_IN_FOREGROUND: &str = "ForkAfterAuthentication no";

/// Logs in, and then takes requests at the control socket.
pub fn master(bastion: &Bastion, config: &Path, control: &Path) -> Result<Command> {
    let mut probe = ssh(Path::new("/dev/null"));
    let probe = probe.args(["-o", STAY_IN_FOREGROUND, "-V"]).stderr(Stdio::null()).status().map_err(cannot_run)?;
    let foreground = if probe.success() { STAY_IN_FOREGROUND } else { "" };
    std::fs::write(config, format!("{SETTINGS}{foreground}\n{USERS_SETTINGS}"))?;
    let mut command = ssh(config);
    command.args(["-N", "-o", "ControlMaster yes", "-S"]).arg(control);
    // A ProxyCommand may run an `ssh` of its own, which must not prompt either.
    command.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false");
    if let Some(user) = &bastion.user {
        command.args(["-l", user]);
    }
    if let Some(port) = bastion.port {
        command.args(["-p", &port.to_string()]);
    }
    if let Some(path) = &bastion.key_file {
        command.args(["-o", &format!("IdentityFile {}", quote("key_file", path)?), "-o", "IdentitiesOnly yes"]);
    }
    if let Some(path) = &bastion.known_hosts {
        let own = format!("UserKnownHostsFile {}", quote("known_hosts", path)?);
        command.args(["-o", &own, "-o", "GlobalKnownHostsFile /dev/null"]);
    }
    command.args(["--", &bastion.host]);
    Ok(command)
}

/// Asks the master to listen at `socket`, and to pass each connection on to `target`.
pub fn forward(control: &Path, socket: &Path, target: &str) -> Command {
    let mut command = ssh(Path::new("/dev/null"));
    command.arg("-S").arg(control).args(["-O", "forward", "-L", &format!("{}:{target}", socket.display()), "bastion"]);
    command
}

fn ssh(config: &Path) -> Command {
    let mut command = Command::new("ssh");
    command.arg("-F").arg(config).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

pub fn cannot_run(error: std::io::Error) -> Error {
    Error::system(format!("cannot run ssh: {error}")).hint("install OpenSSH's client, and put it on the PATH")
}

/// Quotes a file's path as an option's value. Fails if the file is unreadable, since `ssh` would silently skip it.
fn quote(key: &str, path: &Path) -> Result<String> {
    let unusable = |why: String| Error::config(format!("cannot use {} as the `{key}` of `ssh`: {why}", path.display()));
    let absolute = std::fs::File::open(path).and_then(|_| std::path::absolute(path));
    let absolute = absolute.map_err(|error| unusable(error.to_string()))?;
    let text = absolute.to_str().filter(|text| !text.contains("${") && !text.contains(char::is_control));
    let text = text.ok_or_else(|| unusable("ssh cannot take this name".to_owned()))?;
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%")))
}

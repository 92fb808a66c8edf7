//! Errors from what `ssh` has written. It has one exit code for all its failures, so its text is read.

use alluvion_core::Error;

use crate::{Bastion, Target};

/// Why `ssh` has ended.
pub fn of_exit(bastion: &Bastion, log: &str) -> Error {
    let says = |texts: &[&str]| texts.iter().any(|text| log.contains(text));
    let line_with = |text: &str| log.lines().rfind(|line| line.contains(text)).unwrap_or_default().trim();
    let by_hand = login_command(bastion);
    let error = if says(&["HOST IDENTIFICATION HAS CHANGED"]) {
        Error::system(format!("the host key has changed. {}", line_with("Offending ")).trim_end()).hint(format!(
            "ask the bastion's owner why. If the new key is right, remove the old one, and accept the new one with `{by_hand}`"
        ))
    } else if says(&["host key is known for"]) {
        let line = line_with("host key is known for");
        Error::system(format!("the host key is not known. {}", line.split(" and you").next().unwrap_or(line)))
            .hint(format!("run `{by_hand}` once, and accept the key if its fingerprint is the bastion's"))
    } else if says(&["UNPROTECTED PRIVATE KEY FILE"]) && says(&["Permission denied"]) {
        Error::system(line_with("are too open")).hint("let only its owner read the key, with chmod 600")
    } else if says(&["Permission denied", "Too many authentication failures"]) {
        Error::system(format!("the login was refused: {}", last_lines(log))).hint(
            "check the user and the key. Alluvion asks for no password, so add a key that has a passphrase to ssh-agent",
        )
    } else {
        const LASTING: &[&str] =
            &["Host key verification", "Name or service not known", "bad configuration", "Bad owner", "no matching"];
        let error = if says(LASTING) { Error::system(last_lines(log)) } else { Error::transient(last_lines(log)) };
        error.hint(format!("check that `{by_hand}` logs in"))
    };
    of_bastion(bastion, error)
}

/// Why the bastion has not passed a connection on, if the log tells.
pub fn of_connection(bastion: &Bastion, target: &Target, log: &str) -> Option<Error> {
    let reason = log.lines().rev().find_map(|line| Some(line.split_once(": open failed: ")?.1.trim()))?;
    let error = match reason.strip_prefix("connect failed: ") {
        Some(cause) => Error::transient(format!("the bastion cannot reach {target}: {cause}"))
            .hint("give the server's address as the bastion sees it, and check that the server is running"),
        None => Error::system(format!("the bastion does not forward to {target}: {reason}"))
            .hint("allow it there: see AllowTcpForwarding and PermitOpen in sshd_config, and the key's options"),
    };
    Some(of_bastion(bastion, error))
}

pub fn of_silence(bastion: &Bastion, seconds: u64) -> Error {
    let hint = format!("check that `{}` logs in", login_command(bastion));
    of_bastion(bastion, Error::transient(format!("no answer within {seconds} s")).hint(hint))
}

fn of_bastion(bastion: &Bastion, error: Error) -> Error {
    let message = format!("SSH to {bastion}: {}", error.message);
    error.with_message(message)
}

fn last_lines(log: &str) -> String {
    let lines: Vec<&str> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = lines[lines.len().saturating_sub(3)..].join("; ").replace(char::is_control, " ");
    if last.is_empty() { "ssh has ended".to_owned() } else { last }
}

/// An `ssh` command that logs in as the tunnel does, for the user to try.
fn login_command(bastion: &Bastion) -> String {
    let options = [
        bastion.port.map(|port| format!("-p {port} ")),
        bastion.key_file.as_ref().map(|path| format!("-i {path:?} ")),
        bastion.known_hosts.as_ref().map(|path| format!("-o 'UserKnownHostsFile {path:?}' ")),
        bastion.user.as_ref().map(|user| format!("{user}@")),
    ];
    format!("ssh {}{}", options.into_iter().flatten().collect::<String>(), bastion.host)
}

//! The Python package: a wheel with this build is installed in a new environment, where pytest runs `python/tests`.

use std::process::Command;

use alluvion_testing::postgres::Server;

use crate::support::{Folder, Run, checkout, tool};

fn output(command: &mut Command) -> String {
    Run::from(command.output().unwrap()).exits(0).stdout.trim().to_owned()
}

#[test]
fn the_installed_wheel_passes_its_tests() {
    let (folder, database, tools) = (Folder::new(), Server::shared().database(), tool("python-tests", "python"));
    let wheel =
        output(Command::new(checkout("scripts/wheel")).arg(env!("CARGO_BIN_EXE_alluvion")).arg(folder.path("")));
    let python = folder.path("venv/bin/python");
    output(Command::new(&tools).args(["-m", "venv", "--without-pip"]).arg(folder.path("venv")));
    output(Command::new(&tools).args(["-m", "pip", "--python"]).arg(&python).args(["install", "--no-index", &wheel]));

    // pytest and the libraries of frames come from the tools' environment.
    let packages = ["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"];
    let link = format!("{}/tools.pth", output(Command::new(&python).args(packages)));
    std::fs::write(link, output(Command::new(&tools).args(packages))).unwrap();

    let mut pytest = Command::new(&python);
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).arg(checkout("python/tests"));
    pytest.arg("--basetemp").arg(folder.path("work")).current_dir(folder.path(""));
    pytest.env("PATH", format!("{}:/usr/bin:/bin", folder.path("venv/bin").display()));
    pytest.env("ALLUVION_TEST_POSTGRES", database.url()).env("IPYTHONDIR", folder.path("ipython"));
    println!("{}", output(&mut pytest));
}

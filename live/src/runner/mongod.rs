//! One `mongod` or `mongos` process, which never outlives its owner.

use crate::logs::{KILLED_LOG_ID, Timestamp};
use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tokio::net::TcpSocket;

/// A `mongod` executable that is known to run.
#[derive(Clone, Debug)]
pub struct MongodBinary {
    path: PathBuf,
    /// The server version, such as `8.0.23`.
    pub version: String,
}

impl MongodBinary {
    /// Finds `mongod` at `path`, or on `PATH` if that is `None`.
    pub fn find_binary(path: Option<&Path>) -> Result<MongodBinary> {
        let path = path.unwrap_or(Path::new("mongod"));
        let output = match Command::new(path).arg("--version").stdin(Stdio::null()).output() {
            Ok(output) => output,
            Err(error) => bail!("{} cannot be run: {error}", path.display()),
        };
        match String::from_utf8_lossy(&output.stdout).lines().find_map(|line| line.strip_prefix("db version v")) {
            Some(version) => Ok(MongodBinary { path: path.into(), version: version.into() }),
            None => {
                bail!("{} does not print a mongod version ({})", path.display(), output.status)
            }
        }
    }

    /// Returns the path of the `mongos` beside this executable.
    pub(super) fn find_mongos(&self) -> Result<PathBuf> {
        let path = self.path.with_file_name("mongos");
        let output = Command::new(&path).arg("--version").stdin(Stdio::null()).output();
        output.with_context(|| {
            format!("a sharded cluster needs mongos beside mongod, but {} cannot be run", path.display())
        })?;
        Ok(path)
    }
}

/// A server's process, across restarts.
pub(super) struct Mongod {
    pub address: SocketAddr,
    log: PathBuf,
    /// The data directory, unless the server is a router.
    data_directory: Option<PathBuf>,
    command: Command,
    child: Option<Child>,
    /// Reserves the port while the member is down. The socket never listens, so on Linux the member can bind the same
    /// port.
    _reservation: Option<TcpSocket>,
}

impl Mongod {
    /// Starts `program` as a member of `replica_set`, with the additional `arguments`.
    pub fn start_member(
        program: &MongodBinary,
        (replica_set, arguments): (&str, &[&str]),
        data_directory: PathBuf,
        log: PathBuf,
    ) -> Result<Mongod> {
        fs::create_dir(&data_directory)?;
        let mut command = Command::new(&program.path);
        command.args(["--replSet", replica_set, "--dbpath"]).arg(&data_directory).args(arguments);
        command.args(["--wiredTigerCacheSizeGB", "0.25", "--oplogSize", "1024"]);
        // A transaction whose client has timed out holds its locks, by default for a minute, and a migration that waits for
        // them blocks every other transaction.
        for parameter in ["allowMultipleArbiters=true", "transactionLifetimeLimitSeconds=2"] {
            command.args(["--setParameter", parameter]);
        }
        Mongod::start_process(command, Some(data_directory), log)
    }

    /// Starts the `mongos` at `path`, whose config server has the seed list `config_hosts`.
    pub fn start_router(path: &Path, config_hosts: &str, log: PathBuf) -> Result<Mongod> {
        let mut command = Command::new(path);
        command.args(["--configdb", config_hosts]);
        Mongod::start_process(command, None, log)
    }

    /// Starts `command` on a free loopback port.
    fn start_process(mut command: Command, data_directory: Option<PathBuf>, log: PathBuf) -> Result<Mongod> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (address, reservation) = (socket.local_addr()?, cfg!(target_os = "linux").then_some(socket));
        let output = File::options().create(true).append(true).open(&log)?;
        command.args(["--bind_ip", "127.0.0.1", "--nounixsocket", "--port", &address.port().to_string()]);
        // With test commands enabled, a member identifies itself in its handshake, which the proxies need.
        for parameter in ["enableTestCommands=1", "diagnosticDataCollectionEnabled=false"] {
            command.args(["--setParameter", parameter]);
        }
        // In its own process group, `mongod` receives no SIGINT from the terminal, and signals sent to the group also
        // reach a wrapper script's children.
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        set_parent_death_signal(&mut command);
        let mut mongod = Mongod { address, log, data_directory, command, child: None, _reservation: reservation };
        mongod.ensure_running()?;
        Ok(mongod)
    }

    /// Starts the process unless it is running.
    pub fn ensure_running(&mut self) -> Result<()> {
        if self.child.is_none() {
            self.child = Some(self.command.spawn().context("mongod cannot be started")?);
        }
        Ok(())
    }

    /// Sends `signal` to the process group. A child that has not been waited for keeps its pid, so no other process
    /// can get the signal.
    pub fn send_signal(&self, signal: Signal) {
        self.child.iter().for_each(|child| _ = kill_process_group(Pid::from_child(child), signal));
    }

    fn kill_process(&mut self) {
        self.send_signal(Signal::KILL);
        self.child.take().into_iter().for_each(|mut child| _ = child.wait());
    }

    /// Kills the process, and appends an entry with the time to its log, which would otherwise not record the crash.
    pub fn inject_crash(&mut self) -> Result<()> {
        self.kill_process();
        let (now, mut log) = (Timestamp::now(), File::options().append(true).open(&self.log)?);
        Ok(writeln!(log, "\n{{\"t\":{{\"$date\":\"{now}\"}},\"id\":{KILLED_LOG_ID},\"msg\":\"Killed by splitvote\"}}")?)
    }

    /// Kills the process, and restarts it with an empty data directory.
    pub fn restart_without_data(&mut self) -> Result<()> {
        self.inject_crash()?;
        self.data_directory
            .iter()
            .try_for_each(|directory| fs::remove_dir_all(directory).and_then(|()| fs::create_dir(directory)))?;
        self.ensure_running()
    }

    /// Returns a message if the process has exited on its own.
    pub fn describe_unexpected_exit(&mut self) -> Option<String> {
        let (status, name) = (self.child.as_mut()?.try_wait().ok()??, self.log.file_stem()?.display());
        self.child = None;
        Some(format!("{name} exited unexpectedly ({status}); see {}", self.log.display()))
    }
}

impl Drop for Mongod {
    fn drop(&mut self) {
        self.kill_process();
    }
}

/// Makes the kernel kill the child when the thread that starts it ends, even by SIGKILL.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "only the child can ask for this")]
fn set_parent_death_signal(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

#[cfg(not(target_os = "linux"))]
fn set_parent_death_signal(_: &mut Command) {}

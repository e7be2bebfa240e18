//! The container init: the far end of the tunnel, which forks a process for each task.

use std::fs::{self, File};
use std::io::{self, Read, Write, pipe};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::sys::signal::{Signal, kill};
use palier_sandbox::Step;
use palier_sandbox::process::{self, Fork, Reaping, SingleThreaded};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::tunnel::{Event, Shape, Tunnel};
use super::{Task, change_reporter, files, monitor};
use crate::{Error, Result};
use palier_channel::Channel;
use palier_supervisor::monitor::{Streams, descendants, listeners};

/// The whole life of a container init.
pub fn main() -> ExitCode {
    let served = serve();
    // The end of a container's first process ends all the others. In place, nothing else would.
    for _ in 0..100 {
        let left: Vec<_> = descendants().into_iter().filter(|process| !process.is_zombie).collect();
        if left.iter().filter(|process| kill(process.pid, Signal::SIGKILL).is_ok()).count() == 0 {
            break;
        }
    }
    crate::exit_code(served)
}

fn serve() -> Result<()> {
    let mut tunnel =
        Tunnel::new(io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?)?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null)).step("replace the standard streams")?;
    nix::sys::prctl::set_name(c"palier-init").step("name the process")?;
    // A container's first process leads a session already.
    let _ = rustix::process::setsid();
    nix::sys::prctl::set_child_subreaper(true).step("adopt orphans")?;
    process::set_reaping(Reaping::Automatic)?;
    let single_threaded = SingleThreaded::check()?;

    while let Event::Opened(task, shape) = tunnel.poll(None)? {
        // Out of processes or descriptors, only this task fails.
        match Ends::new(shape).and_then(|ends| Ok((single_threaded.fork()?, ends))) {
            Ok((Fork::Parent(_), Ends { sources, sinks, .. })) => tunnel.attach(task, sources, sinks)?,
            Ok((Fork::Child, Ends { sources, sinks, socket, streams })) => {
                drop((tunnel, sources, sinks));
                process::exit(work(&single_threaded, &socket, streams).is_err().into())
            }
            Err(_) => tunnel.refuse(task)?,
        }
    }
    Ok(())
}

/// Both ends of a task's lanes.
struct Ends {
    sources: Vec<OwnedFd>,
    sinks: Vec<OwnedFd>,
    socket: Channel,
    streams: Option<Streams>,
}

impl Ends {
    fn new(shape: Shape) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let (mut sources, mut sinks) = (vec![ours.try_clone()?.into()], vec![ours.into()]);
        let streams = match shape {
            Shape::Plain => None,
            Shape::Piped => {
                let ((stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr)) = (pipe()?, pipe()?, pipe()?);
                sinks.push(to_stdin.into());
                sources.extend([from_stdout.into(), from_stderr.into()]);
                Some(Streams::Pipes { stdout: stdout.into(), stderr: stderr.into(), stdin: stdin.into() })
            }
            Shape::Terminal => {
                let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
                let master = openpt(flags).step("open a terminal")?;
                let terminal = unlockpt(&master).and(ioctl_tiocgptpeer(&master, flags)).step("open a terminal")?;
                sinks.push(master.try_clone()?);
                sources.push(master);
                Some(Streams::Terminal(terminal))
            }
        };
        Ok(Self { sources, sinks, socket: OwnedFd::from(theirs).into(), streams })
    }
}

fn work(single_threaded: &SingleThreaded, socket: &Channel, streams: Option<Streams>) -> Result<()> {
    nix::sys::prctl::set_name(c"palier-worker").step("name the process")?;
    match (socket.receive()?, streams) {
        (None, _) => Ok(()),
        (Some(Task::Inspect(reply)), _) => {
            Ok(socket.reply(reply, Result::Ok(mounted_socket().map(|path| path.display().to_string())))?)
        }
        (Some(Task::Unpack(workspace, reply)), _) => files::unpack(socket, &workspace, reply),
        (Some(Task::ChangeReporter(workspace)), _) => change_reporter::serve(socket, &workspace),
        (Some(Task::File(scope, call, reply)), streams) => {
            Ok(socket.reply(reply, Result::Ok(files::run(&scope, call, streams)))?)
        }
        (Some(Task::Listeners(reply)), _) => Ok(socket.reply(reply, Result::Ok(listeners(parent_id())))?),
        (Some(Task::Connect(port)), Some(Streams::Pipes { stdin, stdout, .. })) => Ok(relay(port, stdin, stdout)?),
        (Some(Task::Command(launch, reply)), Some(streams)) => {
            Ok(socket.reply(reply, monitor::run(single_threaded, socket, &launch, streams))?)
        }
        (Some(Task::Command(..) | Task::Connect(_)), _) => Err(Error::Other("the task lacks its streams".to_owned())),
    }
}

/// Carries one connection to the command that listens on `port`, until that has no more to say.
fn relay(port: u16, input: OwnedFd, output: OwnedFd) -> io::Result<()> {
    let listener = listeners(parent_id()).into_iter().find(|listener| listener.address.port() == port);
    let mut server = TcpStream::connect(listener.ok_or(io::ErrorKind::ConnectionRefused)?.address)?;
    server.set_nodelay(true)?;
    let mut inward = server.try_clone()?;
    // Given the real types, `copy` would splice, and hold a pipe's lock against the tunnel while it waits for the socket.
    let copy = |from: &mut dyn Read, to: &mut dyn Write| io::copy(from, to).map(drop);
    std::thread::spawn(move || copy(&mut File::from(input), &mut inward).and(inward.shutdown(Shutdown::Write)));
    copy(&mut server, &mut File::from(output))
}

/// A socket in anything that is mounted over the image. Before a command has run, it can only be the host's.
fn mounted_socket() -> Option<PathBuf> {
    let is_kernels =
        |point: &PathBuf| point.parent().is_none() || point.starts_with("/proc") || point.starts_with("/sys");
    let points = crate::mounts::of_this_process().into_iter().map(|mount| mount.point);
    let mut pending: Vec<_> = points.filter(|point| !is_kernels(point)).collect();
    while let Some(path) = pending.pop() {
        match fs::symlink_metadata(&path).map(|found| found.file_type()) {
            Ok(kind) if kind.is_socket() => return Some(path),
            Ok(kind) if kind.is_dir() => {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                let others = entries.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_file()));
                pending.extend(others.map(|entry| entry.path()));
            }
            _ => {}
        }
    }
    None
}

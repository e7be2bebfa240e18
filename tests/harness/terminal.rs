//! The binary on a pseudo-terminal, with what a person would see there.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::{World, eventually};

const ROWS: u16 = 24;
const COLUMNS: u16 = 80;

impl World {
    /// Starts the binary with a new terminal as its controlling one.
    pub fn terminal(&self, arguments: &[&str]) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        set_size(&master, ROWS, COLUMNS);
        let slave = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = self.command("setsid");
        command.arg("--ctty").arg(&self.binary).args(arguments).stdin(slave()).stdout(slave()).stderr(slave());
        let child = command.spawn().unwrap();

        let output = Arc::<Mutex<Vec<u8>>>::default();
        let (mut reader, sink) = (master.try_clone().unwrap(), Arc::clone(&output));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(size @ 1..) = reader.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..size]);
            }
        });
        Terminal { master, child, output }
    }
}

pub struct Terminal {
    master: File,
    child: Child,
    output: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    /// Everything that was written, escape sequences included.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into_owned()
    }

    /// Whether every process has closed the terminal, and all that they wrote has been read.
    pub fn is_drained(&self) -> bool {
        Arc::strong_count(&self.output) == 1
    }

    /// The screen as a terminal would draw it now.
    pub fn screen(&self) -> vt100::Screen {
        let mut parser = vt100::Parser::new(ROWS, COLUMNS, 0);
        parser.process(&self.output.lock().unwrap());
        parser.screen().clone()
    }

    /// Waits until `text` is on the screen, and returns all that is.
    #[track_caller]
    pub fn sees(&self, text: &str) -> String {
        let mut contents = String::new();
        eventually(&format!("{text:?} is on the screen"), || {
            contents = self.screen().contents();
            contents.contains(text)
        });
        contents
    }

    /// The colour in which the first `text` on the screen is drawn.
    #[track_caller]
    pub fn colour_of(&self, text: &str) -> vt100::Color {
        let screen = self.screen();
        let found = (0..)
            .zip(screen.rows(0, COLUMNS))
            .find_map(|(row, line)| Some((row, line.split_once(text)?.0.chars().count())));
        let (row, column) = found.unwrap();
        screen.cell(row, column as u16).unwrap().fgcolor()
    }

    pub fn types(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.master, rows, columns);
    }

    pub fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the program exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.screen().contents());
        }
    }
}

fn set_size(master: &File, ws_row: u16, ws_col: u16) {
    termios::tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

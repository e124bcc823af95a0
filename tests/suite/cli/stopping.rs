//! Signals and the timeout stop the command wherever it is, and leave no file behind.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::FromRawFd;
use std::process::{Child, Command, Stdio};
use std::ptr::null_mut;

use super::{ENDLESS, Folder, expect};

const STOPS: [(i32, i32); 3] = [(libc::SIGINT, 130), (libc::SIGTERM, 143), (libc::SIGHUP, 129)];

fn send(child: &Child, signal: i32) {
    // SAFETY: the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

#[test]
fn ctrl_c_cancels_the_run_and_leaves_files_as_they_were() {
    let folder = Folder::new(ENDLESS);
    folder.write("a.bin", "old");
    let mut command = folder.command("run g.toml --timeout 60");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    send(&child, libc::SIGINT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!((&*folder.read("a.bin"), folder.file_count()), ("old", 3));
}

/// Writes more to standard output than a pipe holds, while `a.bin` waits under a temporary name.
const FLOOD: &str = "buffers.a = { type = 'u8', data = [1], save = 'a.bin' }
buffers.b = { type = 'u8', shape = [4_000_000], save = '-' }";

#[test]
fn a_signal_ends_a_blocked_write_and_removes_the_temporary_files() {
    for (signal, status) in STOPS {
        let folder = Folder::new(FLOOD);
        let (mut reader, writer) = io::pipe().unwrap();
        // The message has nowhere to go either.
        let mut command = folder.command("run g.toml --timeout 60");
        let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        reader.read_exact(&mut [0]).unwrap();
        assert_eq!(folder.file_count(), 3);
        send(&child, signal);
        assert_eq!(child.wait().unwrap().code(), Some(status));
        assert_eq!(folder.file_count(), 2);
    }
}

#[test]
fn the_timeout_ends_a_blocked_write() {
    let folder = Folder::new(FLOOD);
    let (_reader, writer) = io::pipe().unwrap();
    assert!(expect(1, folder.command("run g.toml --timeout 1").stdout(writer)).err.contains("timeout"));
    assert_eq!(folder.file_count(), 2);
}

/// A graph whose build never ends, since the compiler reads a header from a pipe.
struct EndlessBuild(Folder);

impl EndlessBuild {
    fn new() -> Self {
        let folder = Folder::new(super::SCALE);
        fs::create_dir(folder.path().join("tmp")).unwrap();
        expect(0, Command::new("mkfifo").arg("pipe.h").current_dir(folder.path()));
        folder
            .write("kernels.cl", &format!("#define HEADER \"pipe.h\"\n#include HEADER\n{}", super::KERNELS));
        Self(folder)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.0.command(line);
        command.env("TMPDIR", self.0.path().join("tmp"));
        command
    }

    /// Waits for the compiler, which then waits until the result is dropped.
    fn hold_compiler(&self) -> File {
        File::options().write(true).open(self.0.path().join("pipe.h")).unwrap()
    }

    fn temporary_files(&self) -> usize {
        fs::read_dir(self.0.path().join("tmp")).unwrap().count()
    }
}

#[test]
fn a_signal_ends_a_build_and_removes_the_temporary_files() {
    for (subcommand, (signal, status)) in ["run", "plan", "check"].into_iter().zip(STOPS) {
        let build = EndlessBuild::new();
        let mut command = build.command(&format!("{subcommand} g.toml --timeout 60"));
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        let _held = build.hold_compiler();
        send(&child, signal);
        assert_eq!(child.wait().unwrap().code(), Some(status));
        assert_eq!(build.temporary_files(), 0);
    }
}

#[test]
fn the_timeout_ends_a_build_and_only_a_terminal_is_shown_progress() {
    let build = EndlessBuild::new();
    for line in ["run g.toml", "dot g.toml"] {
        let ended = expect(1, build.command(line).args(["--timeout", "1.5"]).env("TERM", "xterm"));
        assert!(ended.err.starts_with("error: the command passed its timeout"), "{ended:?}");
        assert_eq!(build.temporary_files(), 0);
    }
}

#[test]
fn a_long_build_shows_progress_on_a_terminal() {
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: it writes only the two descriptors, and the rest may be null.
    assert_eq!(unsafe { libc::openpty(&mut screen, &mut terminal, null_mut(), null_mut(), null_mut()) }, 0);
    // SAFETY: each is open, and has no other owner.
    let [screen, terminal] = [screen, terminal].map(|descriptor| unsafe { File::from_raw_fd(descriptor) });
    let build = EndlessBuild::new();
    let mut child =
        build.command("plan g.toml --timeout 60").env("TERM", "xterm").stderr(terminal).spawn().unwrap();
    let mut redraws =
        BufReader::new(screen).split(b'\r').map(|bytes| String::from_utf8(bytes.unwrap()).unwrap());
    let shown = redraws.find(|line| line.contains("building kernels") || line.contains("error")).unwrap();
    send(&child, libc::SIGINT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(shown.contains("building kernels"), "{shown}");
}

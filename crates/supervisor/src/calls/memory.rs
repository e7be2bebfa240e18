//! What calls keep in memory, read from the supervisor's own copy of the bytes.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, AF_UNSPEC, msghdr, sockaddr_un};
use nix::sys::time::TimeSpec;

/// Some bytes of the caller's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffer {
    pub at: u64,
    pub length: u64,
}

impl Buffer {
    /// The size of a `struct iovec`.
    pub const BYTES: usize = 16;

    pub fn parse_list(bytes: &[u8]) -> Vec<Self> {
        bytes.chunks_exact(Self::BYTES).flat_map(Self::parse).collect()
    }

    fn parse(bytes: &[u8]) -> nix::Result<Self> {
        Ok(Self { at: u64::from_ne_bytes(field(bytes, 0)?), length: u64::from_ne_bytes(field(bytes, 8)?) })
    }
}

/// A `struct msghdr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageHeader {
    pub to: Buffer,
    /// A list of buffers, and their count.
    pub parts: Buffer,
}

impl MessageHeader {
    pub const BYTES: usize = size_of::<msghdr>();

    pub fn parse(bytes: &[u8]) -> nix::Result<Self> {
        let to = Buffer { length: u32::from_ne_bytes(field(bytes, 8)?).into(), ..Buffer::parse(bytes)? };
        Ok(Self { to, parts: Buffer::parse(&field::<16>(bytes, 16)?)? })
    }
}

/// A `struct sockaddr`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SocketAddress {
    /// Connecting to this disconnects.
    Unspecified,
    Internet(SocketAddr),
    Netlink {
        port: u32,
        groups: u32,
    },
    Path(PathBuf),
    Abstract(Vec<u8>),
    /// Binding to this chooses an abstract name.
    Unnamed,
}

impl SocketAddress {
    /// The size of `struct sockaddr_storage`.
    pub const MAX_BYTES: usize = 128;

    pub fn parse(bytes: &[u8]) -> nix::Result<Self> {
        let port = || field(bytes, 2).map(u16::from_be_bytes);
        let number = |offset| field(bytes, offset).map(u32::from_ne_bytes);
        Ok(match u16::from_ne_bytes(field(bytes, 0)?).into() {
            AF_UNSPEC => Self::Unspecified,
            AF_INET if bytes.len() >= 16 => Self::Internet((Ipv4Addr::from(field::<4>(bytes, 4)?), port()?).into()),
            AF_INET6 => {
                // The scope was added to the structure later, and may be left out.
                let (address, scope) = (Ipv6Addr::from(field::<16>(bytes, 8)?), number(24).unwrap_or(0));
                Self::Internet(SocketAddrV6::new(address, port()?, 0, scope).into())
            }
            AF_NETLINK => Self::Netlink { port: number(4)?, groups: number(8)? },
            AF_UNIX if bytes.len() <= size_of::<sockaddr_un>() => match &bytes[2..] {
                [] => Self::Unnamed,
                [0, name @ ..] => Self::Abstract(name.to_vec()),
                path => Self::Path(OsStr::from_bytes(until(path, b"\0")).into()),
            },
            AF_INET | AF_UNIX => return Err(Errno::EINVAL),
            _ => return Err(Errno::EAFNOSUPPORT),
        })
    }
}

/// How a call gives the times of access and modification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    Seconds,
    Microseconds,
    Nanoseconds,
}

impl TimeFormat {
    /// The bytes of both times.
    pub fn size(self) -> usize {
        if self == Self::Seconds { 16 } else { 32 }
    }

    pub fn parse(self, bytes: &[u8]) -> nix::Result<[TimeSpec; 2]> {
        let number = |offset| field(bytes, offset).map(i64::from_ne_bytes);
        let time = |offset| match self {
            Self::Seconds => Ok(TimeSpec::new(number(offset)?, 0)),
            Self::Microseconds if !(0..1_000_000).contains(&number(offset + 8)?) => Err(Errno::EINVAL),
            Self::Microseconds => Ok(TimeSpec::new(number(offset)?, number(offset + 8)? * 1000)),
            Self::Nanoseconds => Ok(TimeSpec::new(number(offset)?, number(offset + 8)?)),
        };
        Ok([time(0)?, time(self.size() / 2)?])
    }
}

/// What a script's first line names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interpreter<'a> {
    pub program: &'a OsStr,
    /// All the rest of the line.
    pub argument: Option<&'a OsStr>,
}

impl<'a> Interpreter<'a> {
    /// How much of a script the kernel looks at.
    pub const MAX_BYTES: usize = 256;

    pub fn parse(script: &'a [u8]) -> Option<Self> {
        let line = until(script.strip_prefix(b"#!")?, b"\n\0").trim_ascii();
        let (program, rest) = line.split_at(until(line, b" \t").len());
        let word = |bytes: &'a [u8]| (!bytes.is_empty()).then(|| OsStr::from_bytes(bytes));
        Some(Self { program: word(program)?, argument: word(rest.trim_ascii()) })
    }
}

fn field<const SIZE: usize>(bytes: &[u8], offset: usize) -> nix::Result<[u8; SIZE]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::EINVAL)
}

/// The bytes before the first of `ends`.
fn until<'a>(bytes: &'a [u8], ends: &[u8]) -> &'a [u8] {
    bytes.split(|byte| ends.contains(byte)).next().unwrap_or_default()
}

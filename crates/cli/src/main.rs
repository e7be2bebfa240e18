//! The program is a library, which Cargo can compile while the daemon's code is still being generated.

fn main() -> std::process::ExitCode {
    palier_cli::main()
}

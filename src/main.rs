//! The `messageroom` command.

fn main() -> std::process::ExitCode {
    messageroom::run()
}

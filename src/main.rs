//! The `messageroom` command.

/// Much is allocated on one thread and freed on another, which costs glibc a tenth of a fan-out.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    messageroom::run()
}

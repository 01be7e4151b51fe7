fn main() -> std::process::ExitCode {
    freshet::main()
}

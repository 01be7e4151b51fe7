fn main() -> std::process::ExitCode {
    freshet::stage_main(freshet::Role::Capture)
}

"""The console script."""


def main() -> None:
    from .main import main as command_line

    command_line(prog_name="mulligan")

"""Which mulligan this is."""


def installed_version() -> str:
    """A copy that pip did not install, as on the lab's hosts, has none."""
    from importlib.metadata import PackageNotFoundError, version  # here, because it would slow every command

    try:
        return version("mulligan")
    except PackageNotFoundError:
        return "unknown"

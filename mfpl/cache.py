"""Show or clear the cache of compiled kernels and teachers' trajectories.

examples:
  python -m mfpl.cache
  python -m mfpl.cache --clear

MFPL_CACHE sets its folder, and MFPL_CACHE_GB the room for trajectories (2 by default).
"""

from contextlib import suppress

from mfpl.cli.command import build_parser, exit_on_errors
from mfpl.storage import list_cache_files


@exit_on_errors()
def main() -> None:
    """Print the size of each cache directory, after deleting mfpl's files if `--clear` is given."""
    arguments = build_parser("cache", __doc__)
    arguments.add_argument("--clear", action="store_true", help="delete what mfpl put there")
    clear = arguments.parse_args().clear
    for folder, files in list_cache_files().items():
        for path in files if clear else ():
            path.unlink(missing_ok=True)
            with suppress(OSError):  # only empty directories are removed
                for parent in path.relative_to(folder).parents[:-1]:
                    (folder / parent).rmdir()
        size = sum(path.stat().st_size for path in files if path.exists())
        print(f"{size / 2**20:8.1f} MB  {folder}")


if __name__ == "__main__":
    main()

"""Validation of the names of the generated C files."""

import re
from pathlib import Path

from lvcnet.errors import InputError, check_parameter

_ISO_C_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
    stdarg stdatomic stdbit stdbool stdckdint stdcountof stddef stdint stdio stdlib stdmchar
    stdnoreturn string tgmath threads time uchar wchar wctype
"""
_POSIX_HEADERS = """
    aio cpio devctl dirent dlfcn endian fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen
    libintl monetary mqueue ndbm netdb nl_types poll pthread pwd regex sched search semaphore spawn
    strings stropts syslog tar termios trace ulimit unistd utime utmpx wordexp
"""
# The standard headers of glibc, musl, newlib, macOS and Windows include these.
_LIBRARY_HEADERS = """
    _ansi _newlib_version _stdio _types alloca availability corecrt crtdefs features features-time64
    malloc memory newlib sal stdc-predef syslimits vadefs vcruntime xlocale
"""
_SYSTEM_HEADERS = frozenset(f"{_ISO_C_HEADERS}{_POSIX_HEADERS}{_LIBRARY_HEADERS}".split())


def validate_source_name(path: Path) -> None:
    """Raise `InputError` unless C code can safely include the header that belongs to `path`."""
    check_parameter(
        path.suffix.lower() != ".h" and bool(re.fullmatch(r"[\w. -]+", path.name, re.ASCII)),
        "the C file name",
        "a non-header name of ASCII letters, digits, spaces, '_', '.' and '-', such as model.c",
        path.name,
    )
    # File names are case-insensitive on macOS and Windows.
    if (stem := path.stem.lower()) in _SYSTEM_HEADERS:
        raise InputError(
            f"the header of {path.name} would shadow the system header <{stem}.h>. "
            f"Choose another file name, such as {stem}_model.c"
        )

"""Compiles the Python files below some folders into a tree of bytecode: compile.py OUTPUT FOLDER..."""
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import cache_from_source

# A file's bytecode can depend on what its process has compiled before, so the batches never follow the cores.
BATCH = 200
# Python compares a checked hash with the source, so a file that is changed later is never shadowed.
# A file with a syntax error, such as one for a later Python, is skipped as pip skips it; before 3.11.4,
# a null byte is a ValueError. Any other failure may be this machine's, and must not change the image.
WORKER = """
import importlib.util, py_compile, sys
for source in sys.argv[2:]:
    target = sys.argv[1] + importlib.util.cache_from_source(source)
    try:
        py_compile.compile(source, target, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
    except py_compile.PyCompileError as failure:
        error = failure.exc_value
        if not (isinstance(error, SyntaxError) or isinstance(error, ValueError) and "null bytes" in str(error)):
            sys.exit(f"{source}: {error!r}")
"""


def fail(error: OSError) -> None:
    raise error


def compile_batch(start: int) -> int:
    options = ["-S", "-B", "-Xutf8", "-Wignore"]
    return subprocess.call([sys.executable, *options, "-c", WORKER, output, *sources[start : start + BATCH]])


output, *folders = sys.argv[1:]
walks = (os.walk(folder, onerror=fail) for folder in folders if os.path.isdir(folder))
paths = (os.path.join(parent, name) for walk in walks for parent, _, names in walk for name in names)
sources = sorted(
    path
    for path in paths
    if path.endswith(".py") and not os.path.islink(path) and not os.path.exists(cache_from_source(path))
)
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    for status in pool.map(compile_batch, range(0, len(sources), BATCH)):
        if status:
            sys.exit(status if status > 0 else f"signal {-status} ended the compiler; is memory short?")

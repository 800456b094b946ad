"""Compiles the Python files below some folders into one sorted tar file: compile.py TAR FOLDER..."""
import os
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import cache_from_source

# A file's bytecode can depend on what its process has compiled before, so the batches never follow the cores.
BATCH = 200
# Python compares a checked hash with the source, so a file that is changed later is never shadowed.
# A file that does not compile, such as one for a later Python, is passed over as pip does.
WORKER = """
import importlib.util, py_compile, sys
for source in sys.argv[2:]:
    target = sys.argv[1] + importlib.util.cache_from_source(source)
    py_compile.compile(source, target, quiet=2, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
"""

archive, *folders = sys.argv[1:]
staging = archive + ".d"
paths = (os.path.join(parent, name) for folder in folders for parent, _, names in os.walk(folder) for name in names)
sources = sorted(
    path
    for path in paths
    if path.endswith(".py") and not os.path.islink(path) and not os.path.exists(cache_from_source(path))
)


def compile_batch(start):
    options = ["-S", "-B", "-Xutf8", "-Wignore"]
    subprocess.run([sys.executable, *options, "-c", WORKER, staging, *sources[start : start + BATCH]], check=True)


with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    list(pool.map(compile_batch, range(0, len(sources), BATCH)))
with tarfile.open(archive, "w") as tar:
    for target in map(cache_from_source, sources):
        if os.path.exists(staging + target):
            tar.add(staging + target, target)

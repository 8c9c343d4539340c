"""Check the tests: make small random changes to a copy of the source, and count those they catch.

Usage: python scripts/mutate.py [SEED]. It takes some minutes.
"""

import ast
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "napari_classicseg"
SHAPES = ["tests/measurement/test_shapes.py", "tests/measurement/test_measure.py"]
TABLES = ["tests/measurement/test_tables.py"]
LABELS = ["tests/methods/labels/test_labels.py"]
#: A directory, some of its files, how many mutants to make, and the tests that should catch them.
TARGETS = [
    ("measurement", "_hulls _medians _runs _moments", 12, SHAPES),
    ("measurement", "measurements objects table", 10, [*SHAPES, *TABLES, *LABELS]),
    ("measurement", "compare", 6, ["tests/measurement/test_scores.py"]),
    ("measurement", "columns overlap", 4, TABLES),
    (
        "pipeline/tables",
        "relations scan_table summaries",
        6,
        [*TABLES, "tests/measurement/test_scores.py"],
    ),
    (
        "methods/thresholds",
        "_local_statistics",
        3,
        ["tests/methods/thresholds/test_local_levels.py"],
    ),
    ("methods/labels", "combine_labels grow_labels select_objects", 5, LABELS),
    ("methods/labels", "track_objects", 4, ["tests/methods/labels/test_tracking.py"]),
]
SWAPS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.Pow: ast.Mult,
    ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd, ast.Lt: ast.GtE, ast.LtE: ast.Gt,
    ast.Gt: ast.LtE, ast.GtE: ast.Lt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
}  # fmt: skip
#: Hypothesis would spend most of the time on shrinking each failure.
QUICK_PYTEST = """
from hypothesis import settings
settings.register_profile("mutants", phases=["generate"])
settings.load_profile("mutants")
import pytest
raise SystemExit(pytest.main())
"""
TIME_LIMIT = 240  # Seconds. A mutant may loop forever.


def find_mutation_sites(tree):
    """Return the operators and numbers in the bodies of functions."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    nodes = [node for function in functions for line in function.body for node in ast.walk(line)]
    return [node for node in dict.fromkeys(nodes) if is_mutable(node)]


def is_mutable(node):
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float)
    return type(node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", 0)) in SWAPS


def mutate_source(source, index):
    """Return the source with site number `index` changed, and a description of the change."""
    tree = ast.parse(source)
    node = find_mutation_sites(tree)[index]
    before = ast.unparse(node)
    if isinstance(node, ast.Constant):
        node.value += 1
    elif isinstance(node, ast.Compare):
        node.ops[0] = SWAPS[type(node.ops[0])]()
    else:
        node.op = SWAPS[type(node.op)]()
    return ast.unparse(tree), f"{node.lineno}: {before} -> {ast.unparse(node)}"


def run_tests(tests, sources):
    """Return whether `tests` pass with the package in the directory `sources`."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(sources), str(ROOT / "tests")]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-c", QUICK_PYTEST, "-xq", "--tb=no", *tests]
    try:
        run = subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, timeout=TIME_LIMIT
        )
    except subprocess.TimeoutExpired:
        print("The tests ran out of time.")
        return False
    return run.returncode == 0


def is_surviving_mutant(path, mutant, tests):
    """Return whether `tests` still pass when the file `path` holds the source `mutant`."""
    with tempfile.TemporaryDirectory() as directory:
        # The copy keeps the compiled kernels of all other files.
        package = shutil.copytree(PACKAGE, Path(directory, PACKAGE.name))
        (package / path.relative_to(PACKAGE)).write_text(mutant, "utf-8")
        return run_tests(tests, directory)


def main(seed="0"):
    rng, killed = random.Random(seed), 0
    if not run_tests(sorted({test for *_, tests in TARGETS for test in tests}), PACKAGE.parent):
        sys.exit("The tests fail without a mutant.")
    for family, names, count, tests in TARGETS:
        paths = [PACKAGE / family / f"{name}.py" for name in names.split()]
        sources = {path: path.read_text("utf-8") for path in paths}
        candidates = [
            (path, index)
            for path in paths
            for index in range(len(find_mutation_sites(ast.parse(sources[path]))))
        ]
        for path, index in rng.sample(candidates, count):
            mutant, change = mutate_source(sources[path], index)
            survived = is_surviving_mutant(path, mutant, tests)
            killed += not survived
            print("SURVIVED" if survived else "killed  ", f"{path.name}:{change}", flush=True)
    print(f"Killed {killed} of {sum(count for *_, count, _ in TARGETS)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

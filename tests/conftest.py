import os
import tempfile

# Before NumPy loads: test workers share the cores, and must not touch the user's cache.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.setdefault(
    "MFPL_CACHE", os.path.join(tempfile.gettempdir(), f"mfpl-tests-{os.getuid()}")
)

import pytest

import mfpl


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`mfpl.fit`, once per set of arguments."""
    results = {}

    def fit(equation, m=None, **settings):
        key = repr((equation, m, settings))
        if key not in results:
            settings = {
                "report": False,
                "progress": False,
                "folder": tmp_path_factory.mktemp("run"),
            } | settings
            results[key] = mfpl.fit(equation, m, **settings)
        return results[key]

    return fit


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and "gpu" not in item.keywords:
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the workers finish together."""
    first = (
        "test_learned_limiter",
        "test_conservation",
        "test_docs",
        "test_sweeps",
        "test_baseline_search",
        "test_commands",
    )
    items.sort(key=lambda item: item.path.stem not in first)

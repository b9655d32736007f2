"""The wheel holds all that the command needs."""

import shutil
import subprocess
import sys
import zipfile

from helpers import ROOT, read_metrics, run_command
from test_commands import QUIET


def test_the_wheel_runs_away_from_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("mfpl", "conf", "sweeps"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = [str(p.relative_to(source)) for p in source.rglob("*") if p.is_file()]
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(site)
    assert all((site / name).exists() or (site / f"mfpl/_{name}").exists() for name in expected)

    shutil.copy(site / "mfpl/_conf/equation/heat.yaml", site / "mfpl/_conf/equation/packed.yaml")
    job = ["-cn", "paper", "equation=packed", "sweep.size=coarsest", "hydra/launcher=basic", *QUIET]
    done = run_command("train", *job, cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert done.returncode == 0, done.stderr
    assert [metrics["m"] for metrics in read_metrics(tmp_path).values()] == [20]

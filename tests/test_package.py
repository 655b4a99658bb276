"""The built wheel, outside the checkout, and the notebook run on it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import REPOSITORY, need_module


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    need_module("build")
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(
        REPOSITORY, folder / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*-info")
    )
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, source], check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "installed")
    return folder / "installed"


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}


def test_the_wheel_holds_the_whole_package_its_configs_and_the_citation(installed):
    configs = {"configs" / path for path in files_in(REPOSITORY / "configs")}
    assert files_in(installed / "consign_jax") == files_in(REPOSITORY / "consign_jax") | configs
    assert (installed / "consign_jax/py.typed").exists() and any(installed.rglob("CITATION.cff"))


def test_the_notebook_runs_on_the_wheel(installed, tmp_path, monkeypatch):
    nbclient, nbformat = need_module("nbclient"), need_module("nbformat")
    monkeypatch.setenv("PYTHONPATH", str(installed))
    settings = {"model.streams": ("keypoints",), "data.synthetic.clips": (40, 3, 3), "stages.keypoints.epochs": 12}
    notebook = nbformat.read(REPOSITORY / "notebooks/colab.ipynb", 4)
    [parameters] = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nWORKDIR, SETTINGS = 'run', {settings}"
    notebook.cells.append(nbformat.v4.new_code_cell("print(consign_jax.__file__)"))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert all(part in printed for part in ("test WER", " s  ", "parameters in", str(installed)))
    assert any("image/png" in output.get("data", ()) for output in outputs) and (tmp_path / "run/report.html").exists()


@pytest.mark.long
def test_the_examples_run_on_the_wheel(installed, tmp_path):
    examples = shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    env = {**os.environ, "PYTHONPATH": str(installed), "CONSIGN_CACHE": str(tmp_path / "cache")}

    def last_number(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()[-1]

    last_number("-m", "consign_jax.main", "--config", examples / "own_front_end.py", "--config.logging.report=off")
    stored = json.loads((tmp_path / "runs/own_front_end/results.json").read_text())["test"]["wer"]
    corpus = next(tmp_path.glob("cache/synthetic/*/manifest.csv"))
    wer = last_number(
        examples / "inference_from_memory.py", "runs/own_front_end", corpus, examples / "own_front_end.py"
    )
    assert float(wer) == pytest.approx(stored, abs=0.05) and stored < 20
    assert float(last_number(examples / "own_training_loop.py")) < 20

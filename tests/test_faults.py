"""A fault gives a clear message or a recovery, and never costs the last good checkpoint."""

import resource
import shutil

import jax
import numpy as np
import pytest
from helpers import assert_trees_close, configure

import consign_jax
from consign_jax import UserError
from consign_jax.batching.loader import Collator
from consign_jax.storage.checkpoints import Checkpoints, load_variables, save_variables
from consign_jax.training import loop

SETTINGS = {"stages.pretrain.epochs": 0, "decoding.beam_widths": 0, "logging.checkpoint_seconds": 0}


def noise(seed):
    return {"x": np.random.default_rng(seed).standard_normal(100_000, np.float32)}


@pytest.fixture
def checkpoints(tmp_path):
    saved = Checkpoints(tmp_path)
    for step in (1, 2):
        saved.save(step, noise(step), {"step": step})
    saved.close()
    return tmp_path


def test_a_disk_that_fills_up_is_named_and_the_last_checkpoint_stays(checkpoints):
    limits, saved = resource.getrlimit(resource.RLIMIT_FSIZE), Checkpoints(checkpoints)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"File too large\. What was saved before is intact"):
            saved.save(3, noise(3), {"step": 3})
            saved.wait()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    arrays, notes = Checkpoints(checkpoints).restore(noise(0))
    assert notes == {"step": 2} and (arrays["x"] == noise(2)["x"]).all()


@pytest.fixture(params=[lambda data: data[:1000], lambda data: data[:9000] + b"\0" * 8 + data[9008:]])
def spoil(request):
    def damage_largest_file(folder):
        largest = max(folder.rglob("*"), key=lambda path: path.stat().st_size)
        largest.write_bytes(request.param(largest.read_bytes()))

    return damage_largest_file


def test_damaged_weights_are_refused(tmp_path, spoil):
    save_variables(tmp_path / "weights", noise(0))
    assert_trees_close(load_variables(tmp_path / "weights"), noise(0), 0)
    spoil(tmp_path)
    with pytest.raises(UserError, match="damaged"):
        load_variables(tmp_path / "weights")


def test_a_damaged_checkpoint_gives_way_to_the_one_before(checkpoints, logged, spoil):
    spoil(checkpoints / "2")
    arrays, notes = Checkpoints(checkpoints).restore(noise(0))
    assert notes == {"step": 1} and (arrays["x"] == noise(1)["x"]).all() and "going back to step 1" in logged[-1]
    spoil(checkpoints / "1")
    with pytest.raises(UserError, match="Every checkpoint"):
        Checkpoints(checkpoints).restore(noise(0))
    assert (checkpoints / "1").exists() and len(list(checkpoints.glob("damaged/2-*/arrays"))) == 1


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), ValueError("UNAVAILABLE: Error reading a file")])
@pytest.mark.parametrize("failures", [1, 2])
def test_a_fault_in_reading_costs_no_checkpoint(checkpoints, monkeypatch, error, failures):
    saved, errors = Checkpoints(checkpoints), [error] * failures
    restore = saved._manager.restore

    def failing(*arguments, **options):
        if errors:
            raise errors.pop()
        return restore(*arguments, **options)

    monkeypatch.setattr(saved._manager, "restore", failing)
    if failures > 1:
        with pytest.raises(UserError, match=r"could not be read.*It is as it was"):
            saved.restore(noise(0))
    assert saved.restore(noise(0))[1] == {"step": 2}


@pytest.mark.parametrize("like", [{"x": np.zeros(5, np.float32)}, {**noise(0), "y": np.zeros(5)}, {"y": noise(0)["x"]}])
def test_a_changed_model_is_not_called_damage(checkpoints, like):
    with pytest.raises(UserError, match="is whole, but has other arrays"):
        Checkpoints(checkpoints).restore(like)
    assert sorted(path.name for path in checkpoints.iterdir()) == ["1", "2"]


def test_a_run_whose_data_worker_died_resumes_to_the_same_weights(small_corpus, tmp_path, monkeypatch, logged):
    config, collate = configure(small_corpus, SETTINGS), Collator.__call__
    consign_jax.train(config, tmp_path / "unbroken")
    plans, plan = [], loop.plan_training
    monkeypatch.setattr(loop, "plan_training", lambda *arguments: plans.append(plan(*arguments)) or plans[-1])

    def dying(self, rows, *more):
        if rows is plans[0].batches[2]:
            raise OSError("Input/output error")
        return collate(self, rows, *more)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output error"):
        patch.setattr(Collator, "__call__", dying)
        consign_jax.train(config, tmp_path / "broken")
    consign_jax.train(config, tmp_path / "broken")
    assert any(line.startswith("resuming stage keypoints at step 2 ") for line in logged)
    assert_trees_close(*(load_variables(tmp_path / name / "model/weights") for name in ("broken", "unbroken")), 0)


def test_a_read_only_corpus_trains_and_is_not_touched(small_corpus, tmp_path):
    corpus = shutil.copytree(small_corpus.parent, tmp_path / "corpus")
    paths = [corpus, *corpus.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    # Permissions do not stop root, so the times are compared too.
    before = [path.stat().st_ctime_ns for path in paths]
    assert "test" in consign_jax.train(configure(corpus, SETTINGS), tmp_path / "run")
    assert [path.stat().st_ctime_ns for path in paths] == before


def exhausted(kind):
    """JAX's error in a function's first call, or the one in its later calls."""

    def fail(*arguments, **options):
        if kind == "later":
            raise ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1099511627776 bytes.")
        jax.numpy.zeros(2**48).block_until_ready()

    return fail


@pytest.mark.parametrize("kind", ["first", "later"])
@pytest.mark.parametrize(
    "place", ["training.loop.to_devices", "inference.network.make_forward", "training.recipe.finish"]
)
def test_running_out_of_memory_in_training_names_the_settings(small_corpus, tmp_path, monkeypatch, place, kind):
    monkeypatch.setattr(f"consign_jax.{place}", exhausted(kind))
    with pytest.raises(UserError, match=r"out of memory.*model\.remat=True.*batch\.row_frames \(96\)"):
        consign_jax.train(configure(small_corpus, SETTINGS), tmp_path)


@pytest.mark.parametrize("place", ["inference.network.make_forward", "decoding.batches._groups"])
def test_running_out_of_memory_in_inference_gets_advice(keypoint_run, small_corpus, monkeypatch, consign, place):
    model, file = consign_jax.load(keypoint_run), next(small_corpus.parent.rglob("*.npy"))
    monkeypatch.setattr(f"consign_jax.{place}", exhausted("later"))
    with pytest.raises(UserError, match=r"out of memory.*JAX_PLATFORMS=cpu"):
        model.transcribe(file, alternatives=2)
    monkeypatch.setattr("consign_jax.cli.models.export_model", exhausted("first"))
    assert "out of memory. Stop other programs" in consign("export", keypoint_run, "--out", "unused", status=2).err


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "--config", "demo", "--workdir", "gs://bucket/run"],
        ["ablate", "--config", "demo", "--workdir", "s3://bucket/run"],
        ["prepare", "--config", "demo", "--config.data.cache=gs://bucket/cache"],
        ["export", "model", "--out", "gs://bucket/model"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_url_is_refused_and_does_not_become_a_folder(arguments, tmp_path, monkeypatch, consign):
    monkeypatch.chdir(tmp_path)
    assert "is a URL" in consign(*arguments, status=2).err
    assert not list(tmp_path.iterdir())

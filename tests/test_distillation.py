"""The light student."""

import math

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from helpers import assert_trees_close, configure, log_softmax, plain_card, random_variables
from test_models import NO_AUGMENTATION, PACKED, PREPROCESSING, SMALL, make_batch

import consign_jax
from consign_jax import UserError
from consign_jax.config import DistilConfig, ModelConfig
from consign_jax.config_file import resolve_config
from consign_jax.storage.checkpoints import Checkpoints
from consign_jax.training.tasks.distillation import TEACHER, Distillation
from consign_jax.training.tasks.recognition import Recognition

STUDENT = {"student.enabled": True, "student.image_size": 16, "student.s3d_width": 0.02, "student.s3d_depth": "1,1"}
STUDENT |= {"student.width": 8, "student.layers": 1, "student.heads": 2, "decoding.beam_widths": 0}


def recognition(config):
    return Recognition(plain_card(config, PREPROCESSING, glosses=tuple("ABC")), NO_AUGMENTATION, np.float32)


def distillation(teacher, student, **settings):
    return Distillation(
        recognition(student).card, NO_AUGMENTATION, np.float32, DistilConfig(**settings), recognition(teacher)
    )


def test_the_loss_adds_the_divergence_from_the_mean_of_the_teachers_heads_at_real_steps():
    small = {**SMALL, "image_size": 16, "apn": False, "dropout": 0}
    task = distillation(
        ModelConfig(**small, streams=("heatmap", "keypoints")), ModelConfig(**small, streams=("rgb",)), teacher_weight=3
    )
    batch, key = make_batch(PACKED, task, garbage=True), jax.random.key(0)
    variables = random_variables(lambda key: task.initialize(key, batch))

    @jax.jit
    def run():
        taught = task.teacher.encoder.apply(variables[TEACHER], task.teacher.view(batch), train=False)
        return (
            task.loss(variables, batch, key),
            taught,
            task.apply_in_training(task.encoder, variables, batch, key)[1]["rgb"],
        )

    (loss, (_, parts)), taught, own = run()
    *heads, student = (log_softmax(np.asarray(x)[0, [0, 1, 2, 4, 6, 7, 8, 9]] / 2) for x in (*taught.values(), own))
    teacher = np.log(np.exp(heads).mean(0))
    assert len(heads) == 3
    divergence = (np.exp(teacher) * (teacher - student)).sum() / 3
    np.testing.assert_allclose(loss, parts["loss_rgb"] + 3 * 2**2 * divergence, rtol=1e-3)


def test_the_phoenix_student_has_under_a_fifth_of_the_ensembles_weights_and_inherits_its_s3d():
    config = resolve_config("phoenix14t_light")
    teacher = config.model.model_copy(update={"apn": False})
    task = distillation(teacher, config.student.architecture(config.model))
    batch = make_batch(PACKED, task)
    shapes = flatten_dict(jax.eval_shape(lambda key: task.initialize(key, batch), jax.random.key(0)))
    taught = {key[1:]: x for key, x in shapes.items() if key[0] == TEACHER}
    sizes = [sum(math.prod(x.shape) for key, x in part.items() if key[0] == "params") for part in (shapes, taught)]
    assert sizes[0] + 256 * 1086 < sizes[1] / 5
    adopted = task.adopt(flatten_dict(jax.eval_shape(recognition(config.model).initialize, jax.random.key(0), batch)))
    assert {key[1:] for key in adopted if key[0] == TEACHER} == set(taught)
    assert {key[1:3] for key in adopted if key[0] == "params"} == {("rgb_front_end", "s3d")}
    assert all(shapes[key].shape == x.shape for key, x in adopted.items())


def test_a_student_is_exported_beside_its_teacher_and_needs_no_keypoints(keypoint_run, small_corpus, tmp_path):
    stored = consign_jax.storage.workdir.Workdir(keypoint_run).stored_config()
    config = resolve_config(stored, {key: str(value) for key, value in (STUDENT | {"stages.distil.epochs": 1}).items()})
    results = consign_jax.train(config, tmp_path)
    assert list(results["stages"]) == ["keypoints", "distil"] and list(results["test"]["heads"]) == ["rgb"]
    assert results["teacher"]["test"]["wer"] < 30
    student, teacher = consign_jax.load(tmp_path), consign_jax.load(tmp_path / "teacher")
    assert set(student.network.variables) == {"params", "batch_stats"}
    assert student.features(small_corpus.parent / "videos/synthetic_00000.mp4").shape[1] == 8
    assert_trees_close(teacher.network.variables, consign_jax.load(keypoint_run).network.variables, 0)


def test_a_model_folder_can_be_the_teacher(keypoint_run, small_corpus, tmp_path):
    stored = consign_jax.storage.workdir.Workdir(keypoint_run).stored_config()
    settings = STUDENT | {"stages.distil.epochs": 1, "stages.keypoints.epochs": 0, "weights.start_from": keypoint_run}
    results = consign_jax.train(resolve_config(stored, {key: str(x) for key, x in settings.items()}), tmp_path)
    assert list(results["stages"]) == ["distil"]
    last = Checkpoints(tmp_path / "stages/distil/checkpoints")._manager.restore(None)["arrays"]["state"]
    assert_trees_close(last["variables"][TEACHER], consign_jax.load(keypoint_run).network.variables, 0)


def test_a_student_without_a_teacher_is_refused(small_corpus, tmp_path):
    with pytest.raises(UserError, match="has no teacher"):
        consign_jax.train(configure(small_corpus, STUDENT, stages__keypoints__epochs=0), tmp_path)

"""The paper's steps as XLA compiles them for cards that are not here. These are estimates, and must not get worse."""

import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import REPOSITORY, need

from benchmarks import estimates, ours, work
from benchmarks.cards import CARDS
from benchmarks.kernels import list_kernels, totals
from consign_jax.ops.forms import forms_for
from consign_jax.training.state import random_key

# A little above what JAX 0.10.2 gives: GB moved, GiB of memory and kernels.
LIMITS = {
    ("h100", "train_rgb"): (73.5, 10.3, 1500),
    ("h100", "train_heatmap"): (27.5, 5.3, 1500),
    ("h100", "train_joint"): (116, 17.5, 3500),
    ("h100", "train_translation"): (77.5, 10.5, 1100),
    ("t4", "train_joint"): (152, 8.0, 4550),
}
PROGRAM = """
%sums (p: bf16[8,100]) -> f32[8] {
  %p = bf16[8,100]{1,0} parameter(0)
  %half = bf16[8,50]{1,0} slice(%p), slice={[0:8], [0:50]}
  ROOT %r = f32[8]{0} reduce(%half, %zero), dimensions={1}
}

%turn (q: (s32[], f32[8])) -> (s32[], f32[8]) {
  %x = f32[8]{0} get-tuple-element(%q), index=1
  ROOT %c = f32[8]{0} copy(%x)
}

ENTRY %main (a: bf16[8,100], w: bf16[100,16]) -> f32[8] {
  %a = bf16[8,100]{1,0} parameter(0)
  %w = bf16[100,16]{1,0} parameter(1)
  %image = f16[2,5,5,3]{3,2,1,0} parameter(2)
  %k = f16[4,3,3,3]{3,2,1,0} parameter(3)
  %f = f32[8]{0} fusion(%a), kind=kInput, calls=%sums
  %g = (bf16[8,16]{1,0}, s8[4194304]{0}) custom-call(%a, %w), custom_call_target="__cublas$lt$matmul", \
backend_config={"lhs_contracting_dimensions":["1"]}
  %v = (f16[2,3,3,4]{3,2,1,0}, u8[0]{0}) custom-call(%image, %k), dim_labels=b01f_o01i->b01f, \
custom_call_target="__cudnn$convForward"
  ROOT %l = (s32[], f32[8]{0}) while(%f), body=%turn, backend_config={"known_trip_count":{"n":"3"}}
}
"""


def test_kernels_are_counted_as_by_hand():
    kernels = list_kernels(PROGRAM)
    assert [(kernel.launches, kernel.bytes, kernel.flops) for kernel in kernels] == [
        (1, 800 + 32, 0),
        (1, 1600 + 3200 + 256, 2 * 8 * 100 * 16),
        (1, 300 + 216 + 144, 2 * 72 * 27),
        (3, 64, 0),
    ]
    assert totals(kernels, CARDS["h100"])["roofline_ms"] == pytest.approx(6 * 0.002)


@pytest.mark.long
@pytest.mark.parametrize(("card", "row"), LIMITS)
def test_a_step_moves_and_holds_no_more_than_it_did(card, row, tmp_path):
    need(estimates.has_compiler(), "JAX's CUDA plugin (make gpu-compiler)")
    command = [REPOSITORY / "tools/bench.py", "--compile-for", card, "--only", row, "--hlo", tmp_path, "--json"]
    [found] = json.loads(subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, check=True).stdout)["rows"]
    assert (found["precision"], found["remat"]) == (("float16", True) if card == "t4" else ("bfloat16", False))
    assert np.less_equal([found["gb_moved"], found["gib"], found["kernels"]], LIMITS[card, row]).all(), found
    assert_gathers_no_pixels(re.findall(r"\[([\d,]+)\]\S* gather\(", (tmp_path / f"{row}.hlo").read_text()))


@pytest.mark.long
def test_eight_cards_share_the_work_of_the_papers_batch_and_gather_only_sequences(tmp_path):
    need(estimates.has_compiler(), "JAX's CUDA plugin (make gpu-compiler)")
    found = estimates.our_estimate("h100", "train_rgb", str(tmp_path), 8, str(tmp_path))
    assert found["teraflop"] < 7.8 / 7 and found["gib"] < 2, found
    gathered = re.findall(r"\[([\d,]+)\]\S*\)? all-(?:gather|to-all)", (tmp_path / "train_rgb.hlo").read_text())
    assert_gathers_no_pixels(gathered)


@pytest.mark.long
@pytest.mark.parametrize("row", ["train_joint", "train_translation"])
def test_a_steps_gradient_lowers_for_a_tpu_with_nothing_that_is_slow_there(row):
    task, shape = ours.make_task(work.MODELS[row], "bfloat16"), work.batch_shape(work.MODELS[row], quick=False)
    batch, key = ours.make_collator(task, shape)(work.typical_batch(shape)), random_key(0)
    with forms_for("tpu"):
        gradient = jax.jit(jax.grad(task.loss, has_aux=True))
        text = jax.export.export(gradient, platforms=["tpu"])(
            jax.eval_shape(task.initialize, key, batch), batch, key
        ).mlir_module()
    assert "select_and_scatter" not in text
    assert_gathers_no_pixels(re.findall(r'"stablehlo.gather".*-> tensor<((?:\d+x)+)', text))


def assert_gathers_no_pixels(shapes):
    """A batch has 51 million."""
    assert shapes and max(np.prod(list(map(int, re.findall(r"\d+", shape)))) for shape in shapes) < 10**6

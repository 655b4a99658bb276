import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import REPOSITORY


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_paper_size_model_takes_joint_steps(precision):
    command = [sys.executable, REPOSITORY / "tools" / "paper_step.py", f"--precision={precision}"]
    output = subprocess.run([*command, "--rows=1", "--row-frames=12", "--steps=1"], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    result = json.loads(output.stdout)
    assert result["precision"] == precision
    assert result["parameters"] > 70e6
    assert np.isfinite(result["losses"]).all() and result["non_finite_steps"] == 0
    assert result["weights_without_a_finite_gradient"] == []

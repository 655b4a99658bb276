import gzip
import pickle
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
from helpers import mangled, need_module
from hypothesis import given, settings
from hypothesis import strategies as st

from consign_jax import UserError
from consign_jax.files import pickles
from consign_jax.files.pickles import load_pickle

DATA = {
    "text": ["你好", 3, 2.5, None, True],
    "arrays": OrderedDict(
        half=np.arange(6, dtype=np.float16).reshape(2, 3),
        fortran=np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        big_endian=np.arange(3, dtype=">i4"),
        empty=np.zeros((0, 3), np.float32),
    ),
    "scalar": np.int64(7),
}


def load_bytes(folder, data):
    (folder / "file.pkl").write_bytes(data)
    return load_pickle(folder / "file.pkl")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_and_arrays_come_back(tmp_path, protocol, compress):
    np.testing.assert_equal(load_bytes(tmp_path, compress(pickle.dumps(DATA, protocol))), DATA)


@pytest.mark.parametrize("form", ["zip", "legacy", "inside a pickle"])
def test_tensors_come_back_as_torch_has_them(tmp_path, form):
    torch = need_module("torch")
    base = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {"view": base[1, :, 1::2].T, "base": base, "half": base.half(), "count": torch.tensor(5)}
    tensors["parameter"] = torch.nn.Parameter(base + 1)
    if form == "inside a pickle":
        (tmp_path / "a").write_bytes(gzip.compress(pickle.dumps(tensors)))
    else:
        torch.save(tensors, tmp_path / "a", _use_new_zipfile_serialization=form == "zip")
    np.testing.assert_equal(load_pickle(tmp_path / "a"), {name: x.detach().numpy() for name, x in tensors.items()})


class Touches:
    """Unpickled in the usual way, this creates a file."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("wrapping", ["none", "torch bytes", "torch zip", "object array"])
def test_no_code_runs_however_it_is_wrapped(tmp_path, wrapping):
    payload = Touches(tmp_path / "touched")
    data = pickle.dumps(np.array([payload]) if wrapping == "object array" else payload, 3)
    if wrapping == "torch bytes":
        data = b"ctorch.storage\n_load_from_bytes\nB" + len(data).to_bytes(4, "little") + data + b"\x85R."
    if wrapping == "torch zip":
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr("archive/data.pkl", data)
        data = (tmp_path / "a.zip").read_bytes()
    with pytest.raises(UserError, match=r"never runs code|array of object"):
        load_bytes(tmp_path, data)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(pickle.dumps(bytes(2**22))), "more than its limit"),
        (b"\x80\x04\x8e" + (2**50).to_bytes(8, "little"), "more than its limit"),
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "damaged"),
        (b"cnumpy\ndtype\n}b.", "alter a function"),
    ],
    ids=["decompressed size", "declared size", "memo index", "function state"],
)
def test_what_would_exhaust_memory_or_alter_the_reader_is_refused(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(pickles, "_ALWAYS_ALLOWED_BYTES", 2**20)
    with pytest.raises(UserError, match=message):
        load_bytes(tmp_path, data)


def test_shared_nesting_is_not_expanded(tmp_path):
    nested = [1]
    for _ in range(60):
        nested = [nested, nested]
    loaded = load_bytes(tmp_path, pickle.dumps(nested))
    assert loaded[0] is loaded[1]


@settings(max_examples=300)
@given(
    st.sampled_from([pickle.dumps(DATA, 2), pickle.dumps(DATA, 5), gzip.compress(pickle.dumps(DATA), mtime=0)]).flatmap(
        mangled
    )
)
def test_mangled_pickles_give_data_or_a_user_error(tmp_path_factory, data):
    folder = tmp_path_factory.getbasetemp()
    try:
        load_bytes(folder, data)
    except UserError as error:
        assert "file.pkl cannot be read" in str(error)

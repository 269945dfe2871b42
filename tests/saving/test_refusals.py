import json
import re
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import feynkac as fk
from feynkac.core import archives
from feynkac.core.identity import facts_of, require_same
from feynkac.files import template
from feynkac.saving.recipes import recipe_of


def test_an_existing_file_is_kept_unless_asked(saved, tmp_path):
    result, path = fk.load(saved("market")), tmp_path / "result.fk"
    path.write_text("mine")
    with pytest.raises(fk.ProblemError, match="exists"):
        result.save(path)
    assert path.read_text() == "mine"
    result.save(path, overwrite=True)
    assert fk.load(path).welfare_loss == result.welfare_loss
    with pytest.raises(fk.ProblemError, match="missing or not writable"):
        result.save(tmp_path / "missing" / "result.fk")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    result, path = fk.load(saved("market")), tmp_path / "result.fk"
    path.write_text("mine")
    monkeypatch.setattr(archives.os, "fsync", full)
    with pytest.raises(fk.ProblemError, match="No space left"):
        result.save(path, overwrite=True)
    assert path.read_text() == "mine" and list(tmp_path.iterdir()) == [path]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(share=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_a_truncated_or_damaged_file_is_refused(saved, tmp_path_factory, share, cut):
    data = bytearray(saved("market").read_bytes())
    place = int(share * len(data))
    data[place] ^= 0x41
    path = tmp_path_factory.mktemp("broken") / "result.fk"
    path.write_bytes(data[:place] if cut else data)
    with pytest.raises(fk.ProblemError, match="truncated" if cut else r"result\.fk"):
        fk.load(path)


def test_newer_and_foreign_files_are_refused(saved, tmp_path, monkeypatch):
    archive = archives.Archive.read(saved("market"), "solution")
    with monkeypatch.context() as patch:
        patch.setattr(archives, "FORMAT", archives.FORMAT + 1)
        archive.write(tmp_path / "newer.fk", False)
    with pytest.raises(fk.ProblemError, match=r"newer.*Upgrade"):
        fk.load(tmp_path / "newer.fk")
    safetensors.numpy.save_file({"weights": np.zeros(2)}, tmp_path / "model.safetensors")
    with pytest.raises(fk.ProblemError, match="not saved by feynkac"):
        fk.load(tmp_path / "model.safetensors")
    with pytest.raises(fk.ProblemError, match="No such file"):
        fk.load(tmp_path / "missing.fk")


@pytest.mark.parametrize("name", ["os:system", "core.archives:Path", "cli:main"])
def test_a_file_can_name_only_the_librarys_own_classes(saved, tmp_path, name):
    archive = archives.Archive.read(saved("market"), "solution")
    archive.header["objects"][archive.header["root"]["object"]][0] = name
    archive.write(tmp_path / "odd.fk", False)
    with pytest.raises(fk.ProblemError, match="unknown class"):
        fk.load(tmp_path / "odd.fk")


def test_the_header_records_the_run(saved):
    with safetensors.safe_open(saved("pde"), "numpy") as file:
        header = json.loads(file.metadata()["header"])
    assert header["options"]["seed"] == 0 and header["options"]["rtol"] == 0.01
    assert "jax" in header["versions"] and "put.toml" in json.dumps(header["recipe"])


def call(terminal=None, volatility=0.2, **more):
    assets = fk.GeometricBrownianMotion([100.0, 90.0], volatility=volatility)
    return fk.SemilinearPDE(assets, 1.0, terminal or (lambda x: jnp.sum(x[0] > 100.0)), **more)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"volatility": 0.21}, r"process\.sigma is \[0\.21, 0\.21\] here"),
        ({"terminal": lambda x: jnp.sum(x[1] > 100.0)}, "function terminal differs"),
        ({"terminal": lambda x: jnp.sum(x[0] > 100.0001)}, "function terminal differs"),
        ({"driver": lambda t, x, y, z: 0.0}, "function driver differs"),
    ],
)
def test_a_different_problem_is_refused_by_its_difference(changes, cause):
    facts = facts_of(call())
    require_same(facts, call(), "it")
    with pytest.raises(fk.ProblemError, match=cause):
        require_same(facts, call(**changes), "it")


def test_functions_that_differ_only_far_from_the_probes_are_refused():
    def put(strikes, shape=jnp.maximum):
        return call(lambda x: shape(jnp.min(strikes - jnp.abs(x - 1e6)), 0))

    facts = facts_of(put(np.ones(2)))
    for other in (put(np.array([1.0, 2.0])), put(np.ones(2), jnp.greater)):
        with pytest.raises(fk.ProblemError, match="function terminal differs"):
            require_same(facts, other, "it")


def test_writers_in_one_folder_keep_apart_and_keep_permissions(tmp_path):
    paths = [tmp_path / str(k) for k in range(16)]
    paths[0].touch(0o600)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: archives.write_atomically(path, bytes(path), True), paths))
    assert all(path.read_bytes() == bytes(path) for path in paths)
    assert paths[0].stat().st_mode & 0o777 == 0o600


def test_a_model_file_that_leaves_its_states_to_the_data_keeps_its_recipe(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text(re.sub(r"(?m)^states.*", "", template("model")))
    model = fk.read_problem(path)
    assert model.states is None and recipe_of(model.with_states(1, "the log")) == recipe_of(model)


def test_another_kind_of_problem_is_refused(saved):
    with pytest.raises(fk.ProblemError, match="kind is SemilinearPDE here, and was Market"):
        fk.load(saved("market"), call())

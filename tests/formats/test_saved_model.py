import shutil

import pytest
from formats.support import FIXTURES

from opweave import dtypes
from opweave.errors import FormatError
from opweave.formats import protos
from opweave.formats.checkpoint import Checkpoint
from opweave.formats.saved_model import Saver, read_saved_model
from opweave.formats.signatures import (
    CompositeInfo,
    DenseInfo,
    RaggedInfo,
    SparseInfo,
    decode_signature,
)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "v2", tmp_path / "model")


@pytest.fixture
def meta(folder):
    """The model's meta graph, to change and then pass to `reread`."""
    return protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def reread(folder, meta):
    model = protos.SavedModel(meta_graphs=[meta])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return read_saved_model(folder)


@pytest.mark.parametrize("name", ["v1", "v1_text"])
def test_tensorflow_1(name):
    model = read_saved_model(FIXTURES / name)
    assert model.tags == {"serve"}
    assert model.init_ops == ("set_up",)
    assert model.saver == Saver("save/Const:0", "save/restore_all")
    assert model.assets == {"vocabulary:0": (FIXTURES / name / "assets" / "words.txt").resolve()}
    assert model.trainable == {"weight"}
    assert Checkpoint(model.checkpoint).read("weight").tolist() == [1, 2]
    assert list(model.signatures) == ["predict"]
    signature = model.signatures["predict"]
    assert signature.method_name == "tensorflow/serving/predict"
    assert signature.outputs == {"y": DenseInfo("y:0", dtypes.float32, (None, 2))}
    assert signature.inputs["sparse"] == SparseInfo(
        "sparse/indices:0", "sparse/values:0", "sparse/shape:0", dtypes.int32, None
    )
    assert signature.inputs["ragged"] == RaggedInfo(
        "words:0", ("outer:0", "inner:0"), dtypes.string, (None, None, None), dtypes.int32
    )


def test_tensorflow_2():
    model = read_saved_model(FIXTURES / "v2")
    assert list(model.signatures) == ["serving_default"]
    assert model.signatures["serving_default"].defaults == {"gain": 1.5}
    assert model.init_ops == ("NoOp",)
    assert [path.read_text() for path in model.assets.values()] == ["one\ntwo\n"]
    # All three variables were named "Variable", and the trainable one has two elements.
    assert [model.graph.nodes[name].attrs["shape"] for name in model.trainable] == [(2,)]


def test_composite_encodings():
    proto = protos.SignatureDef()
    composite = proto.inputs["x"].composite_tensor
    for name in "ivs":
        composite.components.add(name=name, dtype="DT_INT64")
    parts = tuple(DenseInfo(name, dtypes.int64, None) for name in "ivs")
    assert decode_signature(proto).inputs["x"] == CompositeInfo(parts)
    composite.type_spec.type_spec_class = "SPARSE_TENSOR_SPEC"
    composite.type_spec.type_state.tuple_value.values.add().tensor_shape_value.dim.add(size=5)
    assert decode_signature(proto).inputs["x"] == SparseInfo("i", "v", "s", dtypes.int64, (5,))


def test_tags(folder, meta):
    assert read_saved_model(FIXTURES / "v1", ["gpu", "train"]).signatures == {}
    with pytest.raises(FormatError, match=r"choices are \['serve'\], \['gpu', 'train'\]"):
        read_saved_model(FIXTURES / "v1", "train")
    meta.meta_info_def.tags[:] = ["transform"]
    assert reread(folder, meta).tags == {"transform"}


def test_init_op_conventions(folder, meta):
    meta.collection_def.clear()
    assert reread(folder, meta).init_ops == ("NoOp",)
    del meta.signature_def["__saved_model_init_op"]
    assert reread(folder, meta).init_ops == ()
    meta.collection_def["legacy_init_op"].node_list.value.append("old")
    assert reread(folder, meta).init_ops == ("old",)
    meta.collection_def["saved_model_main_op"].node_list.value.append("new:0")
    assert reread(folder, meta).init_ops == ("new",)
    meta.collection_def["saved_model_main_op"].node_list.value.append("another")
    with pytest.raises(FormatError, match="2 init ops"):
        reread(folder, meta)


@pytest.mark.parametrize("filename", ["../../secret", "a/../../b", "/secret", "", "a\0b"])
def test_asset_names_stay_inside(folder, meta, filename):
    meta.asset_file_def[0].filename = filename
    with pytest.raises(FormatError, match="not a path inside"):
        reread(folder, meta)


def move_and_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(target)


@pytest.mark.parametrize(
    ("model_target", "asset_target"),
    [("blobs/1f", "blobs/2e"), ("source/saved_model.pb", "source/assets/words.txt")],
)
def test_caches_may_link_every_file(tmp_path, folder, model_target, asset_target):
    move_and_link(folder / "saved_model.pb", tmp_path / model_target)
    move_and_link(folder / "assets" / "words.txt", tmp_path / asset_target)
    assert list(read_saved_model(folder).assets.values()) == [(tmp_path / asset_target).resolve()]


@pytest.mark.parametrize("link", ["assets", "assets/words.txt"])
@pytest.mark.parametrize("link_the_model", [False, True])
def test_other_links_may_not_leave(tmp_path, folder, link, link_the_model):
    move_and_link(folder / link, tmp_path / "secret")
    if link_the_model:
        move_and_link(folder / "saved_model.pb", tmp_path / "saved_model.pb")
    with pytest.raises(FormatError, match="leads out of the model"):
        read_saved_model(folder)


def test_a_missing_asset_is_left_to_its_reader_and_a_loop_is_refused(folder):
    asset = folder.resolve() / "assets" / "words.txt"
    asset.unlink()
    assert list(read_saved_model(folder).assets.values()) == [asset]
    asset.symlink_to("words.txt/../other")
    with pytest.raises(FormatError, match="Cannot follow"):
        read_saved_model(folder)


def test_refused_folders(folder):
    with pytest.raises(FormatError, match="does not exist"):
        read_saved_model(folder / "absent")
    with pytest.raises(FormatError, match=r"There is one in '.*model'"):
        read_saved_model(folder.parent)
    file = folder / "saved_model.pb"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(FormatError, match="cut short"):
        read_saved_model(folder)

import pytest
from serve.models.support import SERVING, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The model of scripts/fixtures/make_serving_fixtures.py, as version 7, labelled "stable"."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "base").mkdir()
    (folder / "base" / "0007").symlink_to(SERVING)
    (folder / "models.config").write_text(
        f"""model_config_list {{ config {{
              name: 'default' base_path: '{folder / "base"}' model_platform: 'tensorflow'
              version_labels {{ key: 'stable' value: 7 }} }} }}"""
    )
    arguments = [f"--model_config_file={folder / 'models.config'}", "--max_request_bytes=200000"]
    with Server(*arguments, "--max_queue_size=4") as server:
        yield server

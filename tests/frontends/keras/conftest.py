import zipfile

import pytest
from frontends.keras.support import ARCHIVE

from opweave.frontends.keras.custom import registered_layers
from opweave.models.supplied import USER_SUPPLIED


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """The folder of the files that make_keras_fixtures.py wrote."""
    folder = tmp_path_factory.mktemp("keras")
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(autouse=True)
def _no_layers_stay_registered():
    yield
    USER_SUPPLIED.difference_update(registered_layers())
    registered_layers().clear()

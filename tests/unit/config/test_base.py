"""Inheritance of field metadata between settings classes."""

import pytest

from flockwise.config.scenarios import FlockingSettings, TrackingSettings
from flockwise.runtime.errors import FlockwiseError


class PairSettings(TrackingSettings):
    agents: int = 2


@pytest.mark.parametrize("settings_class", [PairSettings, FlockingSettings])
def test_field_with_new_default_inherits_range(settings_class):
    with pytest.raises(FlockwiseError, match="greater than or equal to 1"):
        settings_class(agents=0)

"""Validation of Settings and Options."""

from dataclasses import fields

import pytest

from icasep import Options, Settings, UsageError


@pytest.mark.parametrize("record_type", [Settings, Options])
def test_none_selects_the_default(record_type):
    for field in fields(record_type):
        assert record_type(**{field.name: None}) == record_type(), field.name


def test_none_does_not_conflict_with_other_options():
    settings = Settings(method="sobi", mixing=None, filter=None)
    assert settings == Settings(method="sobi")
    Settings(mixing=None, filter=None, tracks=None).check_with_model()


@pytest.mark.parametrize("name", ["mixing", "filter", "method"])
def test_an_empty_choice_is_rejected(name):
    with pytest.raises(UsageError, match=f"--{name} must be one of"):
        Settings(**{name: ""})

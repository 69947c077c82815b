import codecs

import pytest

from kernelgrove import InputError
from search_service.settings import load_settings


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_flags_beat_variables_which_beat_the_file(folder, monkeypatch):
    text = 'evals = 1\r\nseed = 1\r\nmax-tokens = 1\r\n[prices."é"]\r\ninput = 1\r\noutput = 2\r\n'
    (folder / "kernelgrove.toml").write_bytes(codecs.BOM_UTF8 + text.encode())
    monkeypatch.setenv("KERNELGROVE_EVALS", "2")
    monkeypatch.setenv("KERNELGROVE_SEED", "2")
    monkeypatch.setenv("KERNELGROVE_BASELINES", "eager, compile")
    settings = load_settings(None, {"evals": 3, "seed": None})
    assert (settings.evals, settings.seed, settings.max_tokens, settings.prices["é"].output) == (3, 2, 1, 2)
    assert settings.baselines == ("eager", "compile")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("evalz = 3", "unknown key 'evalz'"),
        ("evals = 0", "kernelgrove.toml: evals: input should be greater"),
        ("minutes = nan", "minutes"),
        ("evals = ", "kernelgrove.toml: Invalid value"),
        ("[prices.m]\ninput = 1\noutput = 1\ncached = 1", "unknown key 'prices.m.cached'"),
    ],
)
def test_a_bad_file_is_refused_by_cause(folder, text, message):
    (folder / "kernelgrove.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(None, {})


def test_a_named_file_must_exist(folder):
    with pytest.raises(InputError, match="cannot read the settings file"):
        load_settings(folder / "absent.toml", {})


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("KERNELGROVE_EVALS", "lots")
    with pytest.raises(InputError, match="KERNELGROVE_EVALS"):
        load_settings(None, {})

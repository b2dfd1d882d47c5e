import importlib.util

import pytest

pytestmark = pytest.mark.slow


def import_again(name):
    spec = importlib.util.find_spec(f"avfeed.integrations.{name}")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))


@pytest.mark.parametrize(
    ("name", "module", "version", "needed"),
    [
        ("lightning", "lightning.pytorch", "2.4.0", "2.5 or a later 2.x"),
        ("lightning", "lightning.pytorch", "3.0.0rc1", "2.5 or a later 2.x"),
        ("transformers", "transformers.trainer", "6.0.0.dev0", "5.0 or a later 5.x"),
    ],
)
def test_a_version_that_cannot_be_served_is_refused_at_import(monkeypatch, name, module, version, needed):
    import_again(name)
    monkeypatch.setattr(importlib.import_module(module), "__version__", version)
    with pytest.raises(ImportError, match=f"needs {name} {needed}, and {version} is installed: run `pip install"):
        import_again(name)


@pytest.mark.parametrize(
    ("name", "owner", "method"),
    [
        ("lightning", "lightning.pytorch.loops._FitLoop", "update_restart_stage"),
        ("transformers", "transformers.trainer.Trainer", "get_batch_samples"),
        ("transformers", "transformers.trainer.Trainer", "_save_checkpoint"),
    ],
)
def test_a_version_without_a_method_that_is_relied_on_is_refused(monkeypatch, name, owner, method):
    monkeypatch.delattr(f"{owner}.{method}")
    with pytest.raises(ImportError, match=f"relies on {method}, which {name} .* lacks"):
        import_again(name)

import sys
import textwrap

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a one-module distribution as an installer does, in a folder on `sys.path`."""
    modules = []

    def install(name, source="", *, providers="", exporters="", site="site"):
        module, folder = name.replace("-", "_"), tmp_path / site
        info = folder / f"{module}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(
            f"[aioopenfeature.providers]\n{providers}\n[aioopenfeature.exporters]\n{exporters}\n"
        )
        (folder / f"{module}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(folder)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)
